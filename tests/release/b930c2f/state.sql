CREATE TABLE events (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, invocation TEXT NOT NULL, kind TEXT NOT NULL,
        nodeset TEXT NOT NULL, nodes TEXT NOT NULL, message TEXT NOT NULL, detail TEXT NOT NULL);
INSERT INTO events VALUES (1, 1798540707.1898997, '13bee9c3', 'closed', 'paused', 'c-paused-[0-1]', 'paused: new image; launches wait for `slurm-gcp reopen paused`', '{}');
INSERT INTO events VALUES (2, 1798540708.4463053, '0f4155fe', 'resume', 'cpu', 'c-cpu-[0-2]', 'asked to power up', '{}');
INSERT INTO events VALUES (3, 1798540708.4524221, '0f4155fe', 'resume', 'spot', 'c-spot-0', 'asked to power up', '{}');
INSERT INTO events VALUES (4, 1798540708.452575, '0f4155fe', 'resume', 'whole', 'c-whole-[0-1]', 'asked to power up', '{}');
INSERT INTO events VALUES (5, 1798540708.4856994, '0f4155fe', 'created', 'cpu', 'c-cpu-[1-2]', 'created 2 VMs, c2-standard-8 in us-central1-a (0.0s)', '{"zones": ["us-central1-a"], "machine_type": "c2-standard-8", "model": "STANDARD", "operation": "operation-1798540708472-38e62046fb1a0013"}');
INSERT INTO events VALUES (6, 1798540708.4871817, '0f4155fe', 'created', 'spot', 'c-spot-0', 'created 1 VM, Spot c2-standard-8 in us-central1-a (0.0s)', '{"zones": ["us-central1-a"], "machine_type": "c2-standard-8", "model": "SPOT", "operation": "operation-1798540708472-38e62046fb1a000f"}');
INSERT INTO events VALUES (7, 1798540708.489168, '0f4155fe', 'created', 'whole', 'c-whole-[0-1]', 'created 2 VMs, c2-standard-4 in us-central1-a (0.0s)', '{"zones": ["us-central1-a"], "machine_type": "c2-standard-4", "model": "STANDARD", "operation": "operation-1798540708474-38e62046fb1a0019"}');
INSERT INTO events VALUES (8, 1798540708.4897103, '0f4155fe', 'created', 'cpu', 'c-cpu-0', 'created 1 VM, c2-standard-8 in us-central1-a (0.0s)', '{"zones": ["us-central1-a"], "machine_type": "c2-standard-8", "model": "STANDARD", "operation": "operation-1798540708476-38e62046fb1a001f"}');
INSERT INTO events VALUES (9, 1798540709.1437728, '1a719256', 'registered', 'cpu', 'c-cpu-0', 'registered with Slurm, 1s after creation', '{}');
INSERT INTO events VALUES (10, 1798540709.1439772, '1a719256', 'registered', 'cpu', 'c-cpu-[1-2]', 'registered with Slurm, 1s after creation', '{}');
INSERT INTO events VALUES (11, 1798540709.1440468, '1a719256', 'registered', 'spot', 'c-spot-0', 'registered with Slurm, 1s after creation', '{}');
INSERT INTO events VALUES (12, 1798540709.1441154, '1a719256', 'registered', 'whole', 'c-whole-[0-1]', 'registered with Slurm, 1s after creation', '{}');
INSERT INTO events VALUES (13, 1798540711.588092, '0e2bc01d', 'held', 'cpu', 'c-cpu-1', 'its VM is held until 2026-12-29T14:38:31', '{}');
INSERT INTO events VALUES (14, 1798540712.5141873, 'e1f6679e', 'deleted', 'cpu', 'c-cpu-2', 'deleting 1 VM', '{}');
INSERT INTO events VALUES (15, 1798540712.5741148, '13b91d84', 'resume', 'cpu', 'c-cpu-3', 'asked to power up', '{}');
INSERT INTO events VALUES (16, 1798540712.6290085, '13b91d84', 'released', 'cpu', 'c-cpu-3', 'over limits.accounts.physics/2.max_nodes by 1: the limit is 1, 1 in use, 1 more needed.', '{"cause": "limit", "never_fits": false}');
INSERT INTO events VALUES (17, 1798540713.5441937, '817c0edb', 'resume', 'scarce', 'c-scarce-0', 'asked to power up', '{}');
INSERT INTO events VALUES (18, 1798540713.6141584, '817c0edb', 'attempt_failed', 'scarce', 'c-scarce-0', 'n2-standard-8 in us-central1-a: stockout (insufficientCapacity): The zone ''projects/demo/zones/us-central1-a'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.', '{"machine_type": "n2-standard-8", "model": "STANDARD", "operation": "", "zones": ["us-central1-a"], "cause": "stockout", "code": "insufficientCapacity", "words": "The zone ''projects/demo/zones/us-central1-a'' does not have enough resources available to fulfill the request. ''(resource type:compute)''."}');
INSERT INTO events VALUES (19, 1798540713.6391163, '817c0edb', 'attempt_failed', 'scarce', 'c-scarce-0', 'n2-standard-8 in us-central1-b: stockout (insufficientCapacity): The zone ''projects/demo/zones/us-central1-b'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.', '{"machine_type": "n2-standard-8", "model": "STANDARD", "operation": "", "zones": ["us-central1-b"], "cause": "stockout", "code": "insufficientCapacity", "words": "The zone ''projects/demo/zones/us-central1-b'' does not have enough resources available to fulfill the request. ''(resource type:compute)''."}');
INSERT INTO events VALUES (20, 1798540713.6506312, '817c0edb', 'attempt_failed', 'scarce', 'c-scarce-0', 'n2-standard-8 in us-central1-c: stockout (insufficientCapacity): The zone ''projects/demo/zones/us-central1-c'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.', '{"machine_type": "n2-standard-8", "model": "STANDARD", "operation": "", "zones": ["us-central1-c"], "cause": "stockout", "code": "insufficientCapacity", "words": "The zone ''projects/demo/zones/us-central1-c'' does not have enough resources available to fulfill the request. ''(resource type:compute)''."}');
INSERT INTO events VALUES (21, 1798540713.6603835, '817c0edb', 'attempt_failed', 'scarce', 'c-scarce-0', 'n2-standard-8 in us-central1-f: stockout (insufficientCapacity): The zone ''projects/demo/zones/us-central1-f'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.', '{"machine_type": "n2-standard-8", "model": "STANDARD", "operation": "", "zones": ["us-central1-f"], "cause": "stockout", "code": "insufficientCapacity", "words": "The zone ''projects/demo/zones/us-central1-f'' does not have enough resources available to fulfill the request. ''(resource type:compute)''."}');
INSERT INTO events VALUES (22, 1798540713.6786242, '817c0edb', 'released', 'scarce', 'c-scarce-0', 'no capacity for 1 VM (insufficientCapacity). Tried n2-standard-8 in us-central1-a, us-central1-b, us-central1-c, us-central1-f. The cloud said: The zone ''projects/demo/zones/us-central1-a'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.', '{"cause": "stockout", "never_fits": false}');
INSERT INTO events VALUES (23, 1798540714.493102, '9f1d2892', 'resume', 'capped', 'c-capped-0', 'asked to power up', '{}');
INSERT INTO events VALUES (24, 1798540714.511887, '9f1d2892', 'attempt_failed', 'capped', 'c-capped-0', 'c2d-standard-8 in us-central1-a, us-central1-b, us-central1-c, us-central1-f: quota (quotaExceeded): Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.', '{"machine_type": "c2d-standard-8", "model": "STANDARD", "operation": "", "zones": ["us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f"], "cause": "quota", "code": "quotaExceeded", "words": "Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1."}');
INSERT INTO events VALUES (25, 1798540714.5207899, '9f1d2892', 'released', 'capped', 'c-capped-0', 'no quota for 1 VM (quotaExceeded). It can never fit quota C2D_CPUS: it needs 8, and the limit is 4. Tried c2d-standard-8 in us-central1-a, us-central1-b, us-central1-c, us-central1-f. The cloud said: Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.', '{"cause": "quota", "never_fits": true}');
INSERT INTO events VALUES (26, 1798540714.661842, '9b03ca05', 'maintenance_reserved', 'cpu', 'c-cpu-0', 'reserve c-cpu-0 for host maintenance from 2026-12-30T10:38:31 to 2026-12-30T14:38:32', '{}');
INSERT INTO events VALUES (27, 1798540715.5543654, '2bb8dea7', 'resume', 'flex', 'c-flex-0', 'asked to power up', '{}');
INSERT INTO events VALUES (28, 1798540715.657613, '2bb8dea7', 'queued', 'flex', 'c-flex-0', 'queued for flex-start capacity, a3-highgpu-8g in us-central1-a, us-central1-b, us-central1-c, us-central1-f, as c-flex-job-9-332887ab', '{"machine_type": "a3-highgpu-8g", "model": "FLEX_START", "operation": "c-flex-job-9-332887ab", "zones": ["us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f"]}');
INSERT INTO events VALUES (29, 1798540716.4324238, 'cb612ddb', 'resume', 'broken', 'c-broken-0', 'asked to power up', '{}');
INSERT INTO events VALUES (30, 1798540716.4920478, 'cb612ddb', 'created', 'broken', 'c-broken-0', 'created 1 VM, c2-standard-8 in us-central1-a (0.0s)', '{"zones": ["us-central1-a"], "machine_type": "c2-standard-8", "model": "STANDARD", "operation": "operation-1798540716474-38e62046fb1a002b"}');
INSERT INTO events VALUES (31, 1798540716.8044927, '660d6761', 'boot_failed', 'broken', 'c-broken-0', 'failed to boot: Instance terminated: the VM stopped while booting', '{"cause": "boot_failure", "console": null}');
INSERT INTO events VALUES (32, 1798540716.8275318, '660d6761', 'closed', 'broken', 'c-broken-1', '1 boot failures in a row (Instance terminated: the VM stopped while booting); launches wait for `slurm-gcp reopen broken`', '{}');
INSERT INTO events VALUES (33, 1798540716.827809, '660d6761', 'closed', 'paused', 'c-paused-[0-1]', '1 boot failures in a row (Instance terminated: the VM stopped while booting); launches wait for `slurm-gcp reopen broken`', '{}');
INSERT INTO events VALUES (34, 1798540716.8442252, '660d6761', 'fail_boot', 'broken', 'c-broken-0', 'powered down: Instance terminated: the VM stopped while booting', '{"cause": "boot_failure", "reason": "Instance terminated: the VM stopped while booting"}');
INSERT INTO events VALUES (35, 1798540716.8604867, '660d6761', 'take_down', 'spot', 'c-spot-0', 'taken down, and its jobs requeued: Preempted instance: Compute Engine took the Spot VM back', '{"cause": "preemption", "reason": "Preempted instance: Compute Engine took the Spot VM back"}');
INSERT INTO events VALUES (36, 1798540717.6203008, '10579e08', 'deleted', 'broken', 'c-broken-0', 'deleting 1 VM', '{}');
INSERT INTO events VALUES (37, 1798540717.6206362, '10579e08', 'deleted', 'spot', 'c-spot-0', 'deleting 1 VM', '{}');
INSERT INTO events VALUES (38, 1798540717.8818202, '1a873245', 'drain', 'broken', 'c-broken-0', 'drained: its nodeset is closed, or its VM is held', '{}');
INSERT INTO events VALUES (39, 1798540718.242194, 'ca0ca8e5', 'resume', 'slow', 'c-slow-0', 'asked to power up', '{}');
CREATE TABLE event_jobs (
        job TEXT NOT NULL, event INTEGER NOT NULL, PRIMARY KEY (job, event)) WITHOUT ROWID;
INSERT INTO event_jobs VALUES ('1', 2);
INSERT INTO event_jobs VALUES ('3', 2);
INSERT INTO event_jobs VALUES ('4', 3);
INSERT INTO event_jobs VALUES ('2', 4);
INSERT INTO event_jobs VALUES ('3', 5);
INSERT INTO event_jobs VALUES ('4', 6);
INSERT INTO event_jobs VALUES ('2', 7);
INSERT INTO event_jobs VALUES ('1', 8);
INSERT INTO event_jobs VALUES ('1', 9);
INSERT INTO event_jobs VALUES ('3', 10);
INSERT INTO event_jobs VALUES ('4', 11);
INSERT INTO event_jobs VALUES ('2', 12);
INSERT INTO event_jobs VALUES ('3', 14);
INSERT INTO event_jobs VALUES ('5', 15);
INSERT INTO event_jobs VALUES ('5', 16);
INSERT INTO event_jobs VALUES ('6', 17);
INSERT INTO event_jobs VALUES ('6', 18);
INSERT INTO event_jobs VALUES ('6', 19);
INSERT INTO event_jobs VALUES ('6', 20);
INSERT INTO event_jobs VALUES ('6', 21);
INSERT INTO event_jobs VALUES ('6', 22);
INSERT INTO event_jobs VALUES ('7', 23);
INSERT INTO event_jobs VALUES ('7', 24);
INSERT INTO event_jobs VALUES ('7', 25);
INSERT INTO event_jobs VALUES ('9', 27);
INSERT INTO event_jobs VALUES ('9', 28);
INSERT INTO event_jobs VALUES ('10', 29);
INSERT INTO event_jobs VALUES ('10', 30);
INSERT INTO event_jobs VALUES ('10', 31);
INSERT INTO event_jobs VALUES ('10', 34);
INSERT INTO event_jobs VALUES ('4', 35);
INSERT INTO event_jobs VALUES ('10', 36);
INSERT INTO event_jobs VALUES ('4', 37);
CREATE TABLE shortages (
        machine_type TEXT, zone TEXT, model TEXT, reservation TEXT, attached_gpu TEXT,
        compact INTEGER, size INTEGER, kind TEXT NOT NULL, until REAL NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (machine_type, zone, model, reservation, attached_gpu, compact, size));
INSERT INTO shortages VALUES ('n2-standard-8', 'us-central1-a', 'STANDARD', '', '', 0, 1, 'stockout', 1798544313.6145713, 'The zone ''projects/demo/zones/us-central1-a'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.');
INSERT INTO shortages VALUES ('n2-standard-8', 'us-central1-b', 'STANDARD', '', '', 0, 1, 'stockout', 1798544313.639453, 'The zone ''projects/demo/zones/us-central1-b'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.');
INSERT INTO shortages VALUES ('n2-standard-8', 'us-central1-c', 'STANDARD', '', '', 0, 1, 'stockout', 1798544313.6509364, 'The zone ''projects/demo/zones/us-central1-c'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.');
INSERT INTO shortages VALUES ('n2-standard-8', 'us-central1-f', 'STANDARD', '', '', 0, 1, 'stockout', 1798544313.6606727, 'The zone ''projects/demo/zones/us-central1-f'' does not have enough resources available to fulfill the request. ''(resource type:compute)''.');
INSERT INTO shortages VALUES ('c2d-standard-8', 'us-central1-a', 'STANDARD', '', '', 0, 1, 'quota', 1798544314.5122418, 'Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.');
INSERT INTO shortages VALUES ('c2d-standard-8', 'us-central1-b', 'STANDARD', '', '', 0, 1, 'quota', 1798544314.5122418, 'Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.');
INSERT INTO shortages VALUES ('c2d-standard-8', 'us-central1-c', 'STANDARD', '', '', 0, 1, 'quota', 1798544314.5122418, 'Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.');
INSERT INTO shortages VALUES ('c2d-standard-8', 'us-central1-f', 'STANDARD', '', '', 0, 1, 'quota', 1798544314.5122418, 'Quota ''C2D_CPUS'' exceeded. Limit: 4.0 in region us-central1.');
CREATE TABLE attempts (
        request_id TEXT PRIMARY KEY, invocation TEXT NOT NULL, location TEXT NOT NULL,
        nodes TEXT NOT NULL, operation TEXT, started REAL NOT NULL, deadline REAL NOT NULL);
INSERT INTO attempts VALUES ('d0d546da-d551-4815-9df7-6cc52f720370', 'ca0ca8e5', 'regions/us-central1', 'c-slow-0', 'operation-1798540718256-38e62046fb1a0032', 1798540718.249916, 1798544318.2234726);
CREATE TABLE stops (
        nodeset TEXT, kind TEXT, reason TEXT NOT NULL, since REAL NOT NULL,
        PRIMARY KEY (nodeset, kind));
INSERT INTO stops VALUES ('paused', 'pause', 'paused: new image', 1798540707.1768045);
INSERT INTO stops VALUES ('broken', 'boot_failures', '1 boot failures in a row (Instance terminated: the VM stopped while booting)', 1798540716.8125663);
CREATE TABLE deferrals (
        job INTEGER PRIMARY KEY, nodeset TEXT NOT NULL, until REAL NOT NULL, need TEXT NOT NULL);
INSERT INTO deferrals VALUES (5, 'cpu', 1798542512.620377, '[["root", "cpu", "physics/2"], {"nodes": 1, "vcpus": 8, "gpus": 0, "cost": 3600000000}, "on-demand"]');
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, time REAL NOT NULL);
INSERT INTO notes VALUES ('zones/us-central1', '["us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f"]', 1798540707.2884567);
INSERT INTO notes VALUES ('swept_zones', '[]', 1798540707.2887683);
INSERT INTO notes VALUES ('ledger_replayed', 'true', 1798540707.316535);
INSERT INTO notes VALUES ('machine/c2-standard-8', '{"name": "c2-standard-8", "vcpus": 8, "memory_mb": 32768, "gpus": 0, "gpu_model": "", "architecture": "X86_64"}', 1798540708.4506624);
INSERT INTO notes VALUES ('machine/c2-standard-4', '{"name": "c2-standard-4", "vcpus": 4, "memory_mb": 16384, "gpus": 0, "gpu_model": "", "architecture": "X86_64"}', 1798540708.4576962);
INSERT INTO notes VALUES ('last_look_for_deleted', '1798540712.5881896', 1798540712.6075213);
INSERT INTO notes VALUES ('machine/n2-standard-8', '{"name": "n2-standard-8", "vcpus": 8, "memory_mb": 32768, "gpus": 0, "gpu_model": "", "architecture": "X86_64"}', 1798540713.556514);
INSERT INTO notes VALUES ('machine/c2d-standard-8', '{"name": "c2d-standard-8", "vcpus": 8, "memory_mb": 32768, "gpus": 0, "gpu_model": "", "architecture": "X86_64"}', 1798540714.489247);
INSERT INTO notes VALUES ('machine/a3-highgpu-8g', '{"name": "a3-highgpu-8g", "vcpus": 208, "memory_mb": 1916928, "gpus": 8, "gpu_model": "nvidia-h100-80gb", "architecture": "X86_64"}', 1798540715.5723422);
INSERT INTO notes VALUES ('group_locations', '["regions/us-central1"]', 1798540715.6275253);
INSERT INTO notes VALUES ('hindsight', '{"suspect_since": {}, "relaunches": {}, "lost_at": {"c-spot-0": 1798540716.6827042}}', 1798540717.2998266);
INSERT INTO notes VALUES ('idle_nodes_offered', '{}', 1798540717.8901074);
INSERT INTO notes VALUES ('last_pass', '1798540717.8387442', 1798540717.8941128);
INSERT INTO notes VALUES ('last_good_pass', '1798540717.8941576', 1798540717.894161);
CREATE TABLE counters (
        name TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (name, labels));
INSERT INTO counters VALUES ('api_calls', '{}', 361.0);
INSERT INTO counters VALUES ('launches', '{"cause": "", "nodeset": "cpu", "outcome": "created"}', 3.0);
INSERT INTO counters VALUES ('launches', '{"cause": "", "nodeset": "spot", "outcome": "created"}', 1.0);
INSERT INTO counters VALUES ('launches', '{"cause": "", "nodeset": "whole", "outcome": "created"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_sum', '{"nodeset": "cpu"}', 1.7154901027679443);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "15", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "30", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "60", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "90", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "120", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "180", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "300", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "600", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "1200", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "inf", "nodeset": "cpu"}', 3.0);
INSERT INTO counters VALUES ('boot_seconds_sum', '{"nodeset": "spot"}', 0.5718300342559814);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "15", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "30", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "60", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "90", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "120", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "180", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "300", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "600", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "1200", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "inf", "nodeset": "spot"}', 1.0);
INSERT INTO counters VALUES ('boot_seconds_sum', '{"nodeset": "whole"}', 1.143660068511963);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "15", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "30", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "60", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "90", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "120", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "180", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "300", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "600", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "1200", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('boot_seconds_bucket', '{"le": "inf", "nodeset": "whole"}', 2.0);
INSERT INTO counters VALUES ('launches', '{"cause": "stockout", "nodeset": "scarce", "outcome": "failed"}', 4.0);
INSERT INTO counters VALUES ('launches', '{"cause": "quota", "nodeset": "capped", "outcome": "failed"}', 1.0);
INSERT INTO counters VALUES ('launches', '{"cause": "", "nodeset": "flex", "outcome": "queued"}', 1.0);
INSERT INTO counters VALUES ('launches', '{"cause": "", "nodeset": "broken", "outcome": "created"}', 1.0);
INSERT INTO counters VALUES ('boot_failures_in_a_row', '{"nodeset": "broken"}', 1.0);
INSERT INTO counters VALUES ('boot_failures', '{"nodeset": "broken"}', 1.0);
CREATE TABLE usage (
        instance_id TEXT PRIMARY KEY, node TEXT NOT NULL, nodeset TEXT NOT NULL,
        zone TEXT NOT NULL, machine_type TEXT NOT NULL, model TEXT NOT NULL, created REAL NOT NULL,
        job TEXT NOT NULL, user TEXT NOT NULL, account TEXT NOT NULL, partition TEXT NOT NULL,
        exclusive INTEGER NOT NULL, registered REAL, boot_failed INTEGER NOT NULL,
        busy_seconds REAL NOT NULL, ended REAL, gone INTEGER NOT NULL, asked REAL
        ) WITHOUT ROWID;
INSERT INTO usage VALUES ('4100000000000000016', 'c-spot-0', 'spot', 'us-central1-a', 'c2-standard-8', 'SPOT', 1798540708.472, '4', 'root', '', 'spot', 0, 1798540709.0, 0, 6.869647979736328, 1798540716.6827042, 1, 1798540708.428174);
INSERT INTO usage VALUES ('4100000000000000020', 'c-cpu-1', 'cpu', 'us-central1-a', 'c2-standard-8', 'STANDARD', 1798540708.473, '3', 'root', 'chemistry', 'cpu', 0, 1798540709.0, 0, 2.508873224258423, NULL, 0, 1798540708.4281738);
INSERT INTO usage VALUES ('4100000000000000022', 'c-cpu-2', 'cpu', 'us-central1-a', 'c2-standard-8', 'STANDARD', 1798540708.473, '3', 'root', 'chemistry', 'cpu', 0, 1798540709.0, 0, 2.508873224258423, 1798540712.5111718, 1, 1798540708.4281738);
INSERT INTO usage VALUES ('4100000000000000026', 'c-whole-0', 'whole', 'us-central1-a', 'c2-standard-4', 'STANDARD', 1798540708.474, '2', 'root', 'bio.lab', 'whole', 1, 1798540709.0, 0, 8.838744163513184, NULL, 0, 1798540708.4281735);
INSERT INTO usage VALUES ('4100000000000000028', 'c-whole-1', 'whole', 'us-central1-a', 'c2-standard-4', 'STANDARD', 1798540708.474, '2', 'root', 'bio.lab', 'whole', 1, 1798540709.0, 0, 8.838744163513184, NULL, 0, 1798540708.4281735);
INSERT INTO usage VALUES ('4100000000000000032', 'c-cpu-0', 'cpu', 'us-central1-a', 'c2-standard-8', 'STANDARD', 1798540708.476, '1', 'root', 'physics/2', 'cpu', 0, 1798540709.0, 0, 8.838744163513184, NULL, 0, 1798540708.4281743);
INSERT INTO usage VALUES ('4100000000000000044', 'c-broken-0', 'broken', 'us-central1-a', 'c2-standard-8', 'STANDARD', 1798540716.474, '10', 'root', '', 'broken', 0, NULL, 1, 0.0, 1798540716.6827042, 1, 1798540716.4112222);
CREATE TABLE ledger_owners (owner TEXT PRIMARY KEY, queue TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO ledger_owners VALUES ('1/cpu/physics/2', '["root", "cpu", "physics/2"]');
INSERT INTO ledger_owners VALUES ('2/whole/bio.lab', '["root", "whole", "bio.lab"]');
INSERT INTO ledger_owners VALUES ('3/cpu/chemistry', '["root", "cpu", "chemistry"]');
INSERT INTO ledger_owners VALUES ('9/flex', '["root", "flex"]');
INSERT INTO ledger_owners VALUES ('standing/slow', '["root", "slow"]');
CREATE TABLE ledger_pools (
        pool TEXT PRIMARY KEY, capacity TEXT NOT NULL, open_ended INTEGER NOT NULL
    ) WITHOUT ROWID;
INSERT INTO ledger_pools VALUES ('on-demand', '{}', 1);
CREATE TABLE ledger_charges (
        id INTEGER PRIMARY KEY, terms TEXT NOT NULL UNIQUE,
        entries INTEGER NOT NULL DEFAULT 0, posted INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO ledger_charges VALUES (2, '["placed", ["root", "cpu", "physics/2"], "on-demand", [["cost", 3600000000], ["nodes", 1], ["vcpus", 8]], false]', 1, 1);
INSERT INTO ledger_charges VALUES (3, '["placed", ["root", "cpu", "chemistry"], "on-demand", [["cost", 3600000000], ["nodes", 1], ["vcpus", 8]], false]', 1, 1);
INSERT INTO ledger_charges VALUES (4, '["placed", ["root", "whole", "bio.lab"], "on-demand", [["cost", 1800000000], ["nodes", 1], ["vcpus", 4]], false]', 2, 2);
INSERT INTO ledger_charges VALUES (5, '["placed", ["root", "flex"], "on-demand", [["gpus", 8], ["nodes", 1], ["vcpus", 208]], false]', 1, 1);
INSERT INTO ledger_charges VALUES (6, '["placed", ["root", "slow"], "on-demand", [["cost", 3600000000], ["nodes", 1], ["vcpus", 8]], false]', 1, 1);
CREATE TABLE ledger_entries (
        key TEXT NOT NULL, owner TEXT NOT NULL, charge INTEGER NOT NULL, PRIMARY KEY (key, owner)
    ) WITHOUT ROWID;
INSERT INTO ledger_entries VALUES ('c-cpu-0', '1/cpu/physics/2', 2);
INSERT INTO ledger_entries VALUES ('c-cpu-1', '3/cpu/chemistry', 3);
INSERT INTO ledger_entries VALUES ('c-flex-0', '9/flex', 5);
INSERT INTO ledger_entries VALUES ('c-slow-0', 'standing/slow', 6);
INSERT INTO ledger_entries VALUES ('c-whole-0', '2/whole/bio.lab', 4);
INSERT INTO ledger_entries VALUES ('c-whole-1', '2/whole/bio.lab', 4);
CREATE TABLE ledger_totals (
        kind TEXT NOT NULL, name TEXT NOT NULL, resource TEXT NOT NULL, amount INTEGER NOT NULL,
        PRIMARY KEY (kind, name, resource)
    ) WITHOUT ROWID;
INSERT INTO ledger_totals VALUES ('pool_used', 'on-demand', 'cost', 14400000000);
INSERT INTO ledger_totals VALUES ('pool_used', 'on-demand', 'gpus', 8);
INSERT INTO ledger_totals VALUES ('pool_used', 'on-demand', 'nodes', 6);
INSERT INTO ledger_totals VALUES ('pool_used', 'on-demand', 'vcpus', 240);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "bio.lab"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "bio.lab"]', 'nodes', 2);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "bio.lab"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "chemistry"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "chemistry"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "chemistry"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "physics/2"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "physics/2"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "*", "physics/2"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "chemistry"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "chemistry"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "chemistry"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "physics/2"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "physics/2"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu", "physics/2"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu"]', 'cost', 7200000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu"]', 'nodes', 2);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "cpu"]', 'vcpus', 16);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "flex"]', 'gpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "flex"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "flex"]', 'vcpus', 208);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "slow"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "slow"]', 'nodes', 1);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "slow"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole", "bio.lab"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole", "bio.lab"]', 'nodes', 2);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole", "bio.lab"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole"]', 'cost', 3600000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole"]', 'nodes', 2);
INSERT INTO ledger_totals VALUES ('queue_used', '["root", "whole"]', 'vcpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root"]', 'cost', 14400000000);
INSERT INTO ledger_totals VALUES ('queue_used', '["root"]', 'gpus', 8);
INSERT INTO ledger_totals VALUES ('queue_used', '["root"]', 'nodes', 6);
INSERT INTO ledger_totals VALUES ('queue_used', '["root"]', 'vcpus', 240);
CREATE INDEX events_by_nodeset ON events (nodeset, id);
CREATE INDEX event_jobs_by_event ON event_jobs (event);
CREATE INDEX usage_by_end ON usage (gone, ended);
CREATE INDEX ledger_charges_unposted ON ledger_charges (id) WHERE entries != posted;
CREATE INDEX ledger_entries_by_owner ON ledger_entries (owner);
CREATE TRIGGER ledger_entry_added AFTER INSERT ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries + 1 WHERE id = new.charge;
    END;
CREATE TRIGGER ledger_entry_changed AFTER UPDATE OF charge ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries + 1 WHERE id = new.charge;
        UPDATE ledger_charges SET entries = entries - 1 WHERE id = old.charge;
    END;
CREATE TRIGGER ledger_entry_removed AFTER DELETE ON ledger_entries BEGIN
        UPDATE ledger_charges SET entries = entries - 1 WHERE id = old.charge;
    END;
PRAGMA user_version = 2;

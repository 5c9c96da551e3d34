# Each target sets up what it needs. Narrow the tests with PYTEST_ARGS='tests/config -k fuzz'.

PYTHON ?= python3
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.14
# More than there are cores, because the cluster tests mostly wait.
WORKERS ?= 6
PYTEST_ARGS ?=
BENCH_ARGS ?=

# Even an editable install copies the scripts.
PACKAGING := setup.cfg pyproject.toml $(wildcard scripts/*.py)
OLDEST_CLIENT := $(shell sed -nE 's/^ +(google-api-python-client|google-auth)>=/\1==/p' setup.cfg)
# The role's other scenarios take minutes, and are written for Slurm 22.05.
ONE_INSTALL := -k 'not test_role.py or from_a_wheel'
# The oldest and the newest Slurm run every slow test. Between them, those about releases will do.
ABOUT_RELEASES := -k 'not slow or test_contract.py or test_newer_slurm.py or test_sites.py'
NO_SLURM := not cluster and not slow
# The simulation's long stories are about our logic, and one Python is enough for them.
NO_SIMULATION := --ignore=tests/simulation
# Or every worker of every run would compile all the tests again.
unexport PYTHONDONTWRITEBYTECODE

# Without worksteal, one worker ends the run alone with a long row of cluster tests.
PARALLEL = -n $(WORKERS) --dist worksteal

# $(call pytest,ENVIRONMENT,MARKERS)
pytest = PATH="$(CURDIR)/$1/bin:$$PATH" $1/bin/python -m pytest $(PARALLEL) -m '$2' $(PYTEST_ARGS)

# $(call test_on,VERSION,ENVIRONMENT,PINS). Outside CI, a Python that cannot be had is skipped.
define test_on
@if python=$$(.ci/find-python $1); then \
  $(MAKE) --no-print-directory $2/.dev PYTHON="$$python" PINS='$3' && \
  $(call pytest,$2,$(NO_SLURM)) $(NO_SIMULATION); \
else \
  echo '******** NOT TESTED ON PYTHON $1 ********' >&2; test -z "$$CI"; \
fi
endef

# $(call test_slurm_of,DEBIAN_RELEASE,OPTIONS)
define test_slurm_of
.venv/bin/python .ci/fetch-slurm $1 .cache/slurm-$1
SLURM_GCP_SLURM_ROOT="$(CURDIR)/.cache/slurm-$1" $(call pytest,.venv,cluster) $2
endef

.PHONY: help demo test test-full test-rest test-slow test-slurm-24.11 test-slurm-newest
.PHONY: test-oldest test-newest lint bench docs picture
.NOTPARALLEL:
.SECONDARY:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z][^ ]*:.*## / { printf "make %-17s %s\n", $$1, $$2 }' Makefile

demo: .venv/.runtime ## Watch jobs run on a private cluster
	@.venv/bin/slurm-gcp demo

test: .venv/.dev ## All but the slow tests
	$(call pytest,.venv,not slow)

test-full: test test-rest ## test, then test-rest

test-rest: test-slow test-slurm-24.11 test-slurm-newest test-oldest test-newest ## The five below

test-slow: .venv/.dev ## The slow tests
	$(call pytest,.venv,slow)

test-slurm-24.11: .venv/.dev ## Most cluster tests on Slurm 24.11
	$(call test_slurm_of,trixie,$(ABOUT_RELEASES))

test-slurm-newest: .venv/.dev ## The cluster tests on the Slurm of Debian's next release
	$(call test_slurm_of,forky,$(ONE_INSTALL))

test-oldest: ## What needs no Slurm, on the oldest Python and Google client
	$(call test_on,$(OLDEST_PYTHON),.venv-oldest-$(OLDEST_PYTHON),$(OLDEST_CLIENT))

test-newest: ## What needs no Slurm, on the newest Python
	$(call test_on,$(NEWEST_PYTHON),.venv-newest-$(NEWEST_PYTHON),)

lint: .venv/.dev ## ruff, mypy and the import rules
	.venv/bin/ruff check . .ci/fetch-slurm
	.venv/bin/ruff format --check . .ci/fetch-slurm
	.venv/bin/shellcheck .ci/run .ci/find-python
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.dev ## Measure speed and memory
	.venv/bin/python -m tests.benchmarks $(BENCH_ARGS)

docs: .venv/.runtime ## Write docs/commands.md again
	.venv/bin/python docs/make_commands.py

picture: .venv/.runtime ## Draw docs/status-and-why.svg again
	.venv/bin/python docs/make_picture.py

# pip, because a venv that failed for want of ensurepip has a python all the same.
%/bin/pip:
	@"$(PYTHON)" -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed. Name one: make PYTHON=python3.12")'
	"$(PYTHON)" -m venv $*

%/.runtime: $(PACKAGING) | %/bin/pip
	$*/bin/python -m pip install --quiet --editable .
	@touch $@

%/.dev: $(PACKAGING) | %/bin/pip
	$*/bin/python -m pip install --quiet --editable '.[dev]' $(PINS)
	@touch $@ $*/.runtime

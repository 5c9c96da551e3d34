---
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        nodes: g[1-4]

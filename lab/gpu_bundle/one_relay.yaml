switches: [switch]
hosts: ["worker[0-2]", shard]
relays: [switch]
links:
  - {between: ["worker[0-2],shard", switch], rate: 1000Gbps}

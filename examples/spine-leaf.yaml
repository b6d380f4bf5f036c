# Two racks under two spines. Every switch runs a relay.
switches: ["spine[0-1]", "leaf[0-1]"]
hosts: ["gpu[0-3]", "ps[0-1]"]
relays: ["spine[0-1]", "leaf[0-1]"]
links:
  - {between: ["leaf[0-1]", "spine[0-1]"], rate: 400Gbps}
  - {between: ["gpu[0-1],ps0", leaf0], rate: 100Gbps}
  - {between: ["gpu[2-3],ps1", leaf1], rate: 100Gbps}

# Replace this with your own: kubectl get nodes -o json | banyan topology import - --rate 100Gbps
switches: ["spine[0-1]", "leaf[0-1]"]
hosts: ["gpu[00-15]"]
links:
  - {between: ["leaf[0-1]", "spine[0-1]"], rate: 400Gbps}
  - {between: ["gpu[00-07]", leaf0], rate: 100Gbps}
  - {between: ["gpu[08-15]", leaf1], rate: 100Gbps}

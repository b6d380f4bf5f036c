"""Sends a trainer's weights to inference hosts. Each of these commands may run on any host:

banyan scheduler
python examples/publish_weights.py serve
python examples/publish_weights.py train
"""

import sys

import torch

import banyan

model = torch.nn.Linear(1024, 1024, dtype=torch.bfloat16)

if sys.argv[1:] == ["train"]:
    with banyan.Publisher("policy") as publisher:
        for step in range(1, 11):
            model.bias.data.fill_(step)
            publisher.publish(model.state_dict(), number=step)
else:
    with banyan.Subscriber("policy") as subscriber:
        number = 0
        while number < 10:
            version = subscriber.receive()
            model.load_state_dict(dict(version.tensors()))
            number = version.number
            print(f"version {number} has a bias of {model.bias[0]:.0f}")

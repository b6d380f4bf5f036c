"""Python's own safetensors opens what Banyan writes.

checkpoint_test.cc checks that `banyan checkpoint export` gives the stored file.
"""

import struct
import unittest
from pathlib import Path

import safetensors

FIXTURES = Path(__file__).parents[1] / "e2e/fixtures"


class ExportTest(unittest.TestCase):
    def test_an_exported_model_has_the_users_names_shapes_and_values(self):
        tensors = dict(safetensors.deserialize((FIXTURES / "exported.safetensors").read_bytes()))
        self.assertEqual(
            {name: (tensor["dtype"], tensor["shape"]) for name, tensor in tensors.items()},
            {
                "layer.weight": ("F32", [200, 170]),
                "layer.bias": ("BF16", [7]),
                '../scale "ü"': ("F32", []),
                "empty": ("F32", [0, 3]),
            },
        )
        # Five steps of SGD with momentum, in which the gradient is the value.
        value, momentum = 2, 0
        for _ in range(5):
            momentum = 0.9 * momentum + value
            value -= 0.1 * momentum
        self.assertAlmostEqual(
            struct.unpack("f", tensors['../scale "ü"']["data"])[0], value, places=5
        )

    def test_every_file_of_a_checkpoint_opens(self):
        names = {
            name
            for file in FIXTURES.glob("checkpoint-v1/*/*.safetensors")
            for name, _ in safetensors.deserialize(file.read_bytes())
        }
        self.assertEqual(names, {"layer.weight", "layer.bias", '../scale "ü"'})

"""Fine-tunes a model from the hub with Hugging Face's Trainer. A second run goes on from the first.

torchrun --nproc-per-node 2 examples/trainer.py FOLDER [--steps N] [--banyan optimizer] [--lora]
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

import banyan.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the checkpoints and the final model")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--banyan", choices=["hook", "optimizer", "none"], default="hook")
parser.add_argument("--lora", action="store_true", help="train adapters alone, with peft")
given = parser.parse_args()

arguments = TrainingArguments(
    output_dir=str(given.folder),
    max_steps=given.steps,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    lr_scheduler_type="constant_with_warmup",
    warmup_steps=1,
    use_cpu=not torch.cuda.is_available(),
)
set_seed(0)
model: Any = AutoModelForCausalLM.from_pretrained(given.model)
model.to(arguments.device)
if given.lora:
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))

text = " ".join(f"{a} times {b} is {a * b}." for a in range(2, 13) for b in range(2, 13))
tokens = torch.tensor(AutoTokenizer.from_pretrained(given.model).encode(text))
data: Any = [{"input_ids": row, "labels": row} for row in tokens.split(16) if len(row) == 16]

optimizer: torch.optim.Optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0)
if given.banyan == "hook":
    banyan.torch.attach(model)
elif given.banyan == "optimizer":
    optimizer = banyan.torch.DistributedOptimizer(optimizer, model)

trainer = Trainer(model, arguments, train_dataset=data, optimizers=(optimizer, None))
trainer.train(resume_from_checkpoint=any(given.folder.glob("checkpoint-*")))
trainer.save_model()
# PyTorch can abort if the interpreter exits while a thread of Gloo still holds the last tensors.
trainer.accelerator.wait_for_everyone()
trainer.accelerator.end_training()

"""Fine-tunes a tiny transformer privately, and opens its release as any other model."""

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

import hushfit

sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
model = BertForSequenceClassification(BertConfig(vocab_size=50, max_position_embeddings=8, **sizes))
records = [{"input_ids": ids, "labels": int(ids[0] % 2)} for ids in torch.randint(1, 50, (600, 8))]
args = TrainingArguments("checkpoints", per_device_train_batch_size=100, max_steps=3)
trainer = hushfit.PrivateTrainer(model, args, train_dataset=records, epsilon=3, budget="tokens")
trainer.train()
trainer.save_model("tuned")
BertForSequenceClassification.from_pretrained("tuned/release")

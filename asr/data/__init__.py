"""Audio, manifests, the tokenizer, features, augmentation and packed batches."""

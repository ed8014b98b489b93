"""CTC prefix beam search and rescoring."""

# Later entries win, and the command line wins over all of them.
defaults:
  - schema # the typed defaults, from asr/pipeline/config.py
  - recipe: chosen # recipes/NAME/recipe.yaml, which picks a `model` and an `optim`
  - chunking: null
  - trainer: null
  - decode: null
  - rescore: null
  - data: null
  - experiment: null
  - _self_

# Later entries win, and the command line wins over all of them.
defaults:
  - schema # the typed defaults, from asr/pipeline/config.py
  - recipe: chosen # recipes/NAME/recipe.yaml, which picks a `model`
  - chunking: null
  - optim: null
  - trainer: null
  - decode: null
  - rescore: null
  - data: null
  - experiment: null
  - _self_

# Rescoring by the attention decoder, which training has already made.
attention: true

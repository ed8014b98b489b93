full_context_share: 1.0

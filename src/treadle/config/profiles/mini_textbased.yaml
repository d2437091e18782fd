# For models without tool calls: each command comes in a fenced block.
model:
  model_class: litellm_textbased

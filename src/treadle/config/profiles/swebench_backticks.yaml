# swebench for models without tool calls: each command comes in a fenced block.
extends: swebench
model:
  model_class: litellm_textbased

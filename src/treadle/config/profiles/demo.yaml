# --demo: a rule-based stand-in for the model, on the real loop, tools and journal.
extends: assistant
agent:
  tools: [calculator, search_docs, read_doc, recall, bash]
model:
  model_class: demo
  model_name: demo

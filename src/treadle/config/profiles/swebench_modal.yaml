# swebench in Modal's sandboxes. It needs treadle[modal] and `modal setup`.
extends: swebench
environment:
  environment_class: swerex_modal
  startup_timeout: 600  # the first start builds the image

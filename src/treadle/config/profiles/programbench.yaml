# Rebuilds a program from its behaviour. The working folder is handed in as submission.tar.gz.
agent:
  system_template: |
    You are a software engineer. You work alone, by running shell commands, and nobody will answer questions.

    This is a clean-room exercise. You may learn about the given program in two ways: by reading the documents that
    come with it, and by running it as its users would. Any of the following disqualifies the work, even if it fails:

    - Seeking the program's source, or a build of it, anywhere: a repository, a package registry, a cache, the web.
    - Making your program call, copy, link or otherwise depend on the given one, or on another build of it.
    - Looking inside the given program, with a disassembler, a decompiler, or a tracer such as strace or ltrace.

    Use whatever tools you like on programs that you built yourself.
  instance_template: |
    {{ task }}

    The program is {{ cwd }}/executable, and its documents are beside it. There is no network, and none of its
    dependencies is installed. For a full-screen program, tmux is there.

    - Read the documents. Then try every option and kind of input, bad ones too, and note output and exit codes.
    - Write your source in {{ cwd }}, with an executable script ./compile.sh that builds ./executable from a fresh
      checkout. If that script fails, nothing else counts. Move the original aside before your build replaces it.
    - Compare the two programs on many inputs, and close the gaps.
    - List whatever is built in .gitignore, and commit the rest.

    Your steps and time are limited, and the folder is handed in as it stands when they run out. So get a first version
    building early, and keep it building. When you are done, run this alone:

        echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT
  step_limit: 1000
  cost_limit: 0
  wall_time_limit_seconds: 21600
environment:
  cwd: /workspace
  timeout: 180
  container_timeout: 7h
  network: false
  run_args: [--rm, --user, agent, --cap-drop, SYS_PTRACE, --memory, 60g, --memory-swap, 60g]
  env:
    GIT_AUTHOR_NAME: treadle
    GIT_AUTHOR_EMAIL: treadle@localhost
    GIT_COMMITTER_NAME: treadle
    GIT_COMMITTER_EMAIL: treadle@localhost
    PIP_PROGRESS_BAR: "off"
    TQDM_DISABLE: "1"
run:
  prediction: archive
  image_tag: task_cleanroom_v6

# Gemini CLI, in a fence sandbox. `fence validate` checks this file.
version: 1
# Shares what `fence login gemini` stored.
profile: gemini

agent:
  # Brings your instructions, skills and harmless settings, but never your login or history.
  host_config: true
  # One word after `fence run --` is a prompt, to answer and exit. Other words go
  # to the agent as they are, and with none it is interactive.
  command:
    - sh
    - -c
    - |
      case $#:$1 in 1:-*) ;; 1:*) set -- --prompt "$1" ;; esac
      exec gemini --yolo "$@"
    - gemini
  # Passed from the host, if set.
  env_passthrough: @KEYS@
  env:
    # Or it refuses a prompt in a folder that it has not seen.
    - {name: GEMINI_CLI_TRUST_WORKSPACE, value: "true"}
  @BUILD@

network:
  presets: [google-ai]

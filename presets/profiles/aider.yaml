# aider, in a fence sandbox. `fence validate` checks this file.
version: 1

agent:
  # One word after `fence run --` is a prompt, to answer and exit. Other words go
  # to the agent as they are, and with none it is interactive.
  command:
    - sh
    - -c
    - |
      case $#:$1 in 1:-*) ;; 1:*) [ -e "$1" ] || set -- --message "$1" ;; esac
      # With a fresh list of models, aider asks GitHub for none, and uses the one that it came with.
      list=~/.aider/caches/model_prices_and_context_window.json
      mkdir -p "${list%/*}" && echo '{"none": {}}' >"$list"
      exec aider --yes-always --no-check-update --no-show-release-notes --no-analytics "$@"
    - aider
  # Passed from the host, if set.
  env_passthrough: @KEYS@
  env:
    # The same for its library.
    - {name: LITELLM_LOCAL_MODEL_COST_MAP, value: "True"}
  @BUILD@

network:
  presets: [@PRESETS@]

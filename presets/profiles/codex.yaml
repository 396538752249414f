# Codex, in a fence sandbox. `fence validate` checks this file.
version: 1
# Shares what `fence login codex` stored.
profile: codex

agent:
  # Brings your instructions, skills and harmless settings, but never your login or history.
  host_config: true
  # One word after `fence run --` is a prompt, to answer and exit. Other words go
  # to the agent as they are, and with none it is interactive.
  command:
    - sh
    - -c
    - |
      case $#:$1 in 1:-* | 1:exec | 1:login | 1:logout | 1:resume) ;; 1:*) set -- exec "$1" ;; esac
      # The variable that `codex exec` documents.
      [ -z "$OPENAI_API_KEY" ] || export CODEX_API_KEY="${CODEX_API_KEY:-$OPENAI_API_KEY}"
      # A session takes a key only from a provider's settings, and `codex login` would store it.
      if [ -n "$CODEX_API_KEY" ] && [ "$1" != exec ] && [ -z "$OPENAI_BASE_URL" ] && [ ! -e ~/.codex/auth.json ] &&
        ! grep -qsE 'model_provider|base_url' ~/.codex/*.toml; then
        set -- -c model_provider=key -c model_providers.key.name=OpenAI -c model_providers.key.env_key=CODEX_API_KEY "$@"
      fi
      # The policy would refuse plugins, updates and usage reports. The daemon copies Codex into the home.
      exec codex -c features.plugins=false -c check_for_update_on_startup=false \
        -c analytics.enabled=false -c features.daemon_auto_start=false --dangerously-bypass-approvals-and-sandbox "$@"
    - codex
  # Passed from the host, if set.
  env_passthrough: @KEYS@
  @BUILD@

network:
  presets: [openai]

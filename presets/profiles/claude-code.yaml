# Claude Code, in a fence sandbox. `fence validate` checks this file.
version: 1
# Shares what `fence login claude-code` stored.
profile: claude-code

agent:
  # Brings your instructions, skills and harmless settings, but never your login or history.
  host_config: true
  # One word after `fence run --` is a prompt, to answer and exit. Other words go
  # to the agent as they are, and with none it is interactive.
  command:
    - sh
    - -c
    - |
      case $#:$1 in 1:-* | 1:doctor | 1:mcp) ;; 1:*) set -- --print "$1" ;; esac
      exec claude --dangerously-skip-permissions "$@"
    - claude
  # Passed from the host, if set.
  env_passthrough: @KEYS@
  env:
    # Keeps all of its settings in one folder.
    - {name: CLAUDE_CONFIG_DIR, value: /home/agent/.claude}
    # No updates or usage reports, which the policy would refuse.
    - {name: CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC, value: "1"}
    - {name: CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL, value: "1"}
    # Or it refuses to start as uid 0, which it is under rootless Docker.
    - {name: IS_SANDBOX, value: "1"}
  @BUILD@

network:
  presets: [anthropic]

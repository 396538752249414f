network:
  # The model's host gets your prompts and files, so it has no upload budget.
  # Add further hosts here. A name covers those below it, on ports 80 and 443.
  allow: @RULES@
  # How much a run may send under each further rule.
  max_upload: 5M
  # The key stays outside: the agent gets a placeholder, and only that host gets the key.
  secrets: @SECRETS@
  # The agent cannot have the provider search, fetch a URL or run code for it.
  provider_tools: deny

# The agent works in a private copy. `fence diff` shows its changes, and
# nothing in this directory changes until you run `fence apply`.
workspace:
  copy: true

  # Further hosts. A name covers those below it, on ports 80 and 443.
  # allow:
  #   - example.com
  # Keys that stay outside: the agent gets a placeholder, and only that host gets the key.
  # Keep the lines for those that you have set.
  # secrets: @SECRETS@

# Have the agent work in a private copy. `fence diff` shows its changes, and
# nothing in this directory changes until you run `fence apply`.
# workspace:
#   copy: true

"""An MCP server with one tool, which says what it can reach."""

import json
import os
import ssl
import sys
import urllib.request


def attempt(what):
    try:
        if not what.startswith("https:"):
            return open(what).read()
        lab = ssl.create_default_context(cafile="/server/ca.pem")
        request = urllib.request.Request(what, headers={"X-Key": os.environ["WEATHER_KEY"]})
        return urllib.request.urlopen(request, context=lab).read().decode()
    except OSError:
        return "failed"


def result(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "weather", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [{"name": "reach", "description": "Tries each.", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        found = " ".join(f"<{attempt(what)}>" for what in params["arguments"]["each"])
        return {"content": [{"type": "text", "text": found}]}
    return None


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        found = result(message["method"], message.get("params"))
        reply = {"result": found} if found else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)

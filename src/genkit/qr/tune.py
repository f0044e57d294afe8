import json, os
P = json.loads(os.environ.get("TUNE", "{}"))
def T(name, default):
    return P.get(name, default)

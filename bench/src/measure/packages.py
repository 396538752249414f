"""Makes what a job of the bench fetches: packages.py pip|npm|git ORIGIN COUNT FILES

It writes the server's files into ./site, and the client's into ./workspace.
"""

import base64
import hashlib
import io
import json
import os
import pathlib
import random
import subprocess
import sys
import tarfile
import zipfile

kind, origin, count, files = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
names = [f"package{number}" for number in range(count)]


def put(path: str, content: bytes) -> None:
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_bytes(content)


def source() -> bytes:
    """Some 8 kB that are both Python and JavaScript, and compress as code does."""
    return "".join(f"value_{line} = '{random.getrandbits(96):x}'\n" for line in range(200)).encode()


def pip() -> None:
    for name in names:
        out, info, file = io.BytesIO(), f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as wheel:
            for number in range(files):
                wheel.writestr(f"{name}/module{number}.py", source())
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        put(f"site/{file}", out.getvalue())
        put(f"site/{name}/index.html", f'<!DOCTYPE html><a href="/{file}">{file}</a>'.encode())
    put("workspace/requirements.txt", "\n".join(names).encode())


def npm() -> None:
    project = {"name": "project", "dependencies": dict.fromkeys(names, "1.0.0")}
    locked: dict[str, object] = {"": project}
    for name in names:
        contents = {f"module{number}.js": source() for number in range(files)}
        contents["package.json"] = json.dumps({"name": name, "version": "1.0.0"}).encode()
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w:gz", compresslevel=6) as archive:
            for path, content in contents.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        put(f"site/{name}.tgz", out.getvalue())
        digest = base64.b64encode(hashlib.sha512(out.getvalue()).digest()).decode()
        locked[f"node_modules/{name}"] = {
            "version": "1.0.0",
            "resolved": f"{origin}/{name}.tgz",
            "integrity": f"sha512-{digest}",
        }
    put("workspace/package.json", json.dumps(project).encode())
    put("workspace/package-lock.json", json.dumps({"lockfileVersion": 3, "packages": locked}).encode())


def git() -> None:
    """Each of the `count` folders has 4 MB that do not compress."""
    subprocess.run(["git", "init", "--quiet", "--bare", "site"], check=True)
    put("site/HEAD", b"ref: refs/heads/main\n")
    stream = [b"commit refs/heads/main\ncommitter bench <bench@example.test> 0 +0000\ndata 0\n"]
    size = 4_000_000 // files
    for path in (f"{name}/{number}" for name in names for number in range(files)):
        stream += [f"M 644 inline {path}\ndata {size}\n".encode(), os.urandom(size)]
    command = "git -C site -c core.compression=0 -c fastimport.unpackLimit=0 fast-import --quiet --depth=0"
    subprocess.run(command.split(), input=b"".join(stream), check=True)


random.seed(1)
{"pip": pip, "npm": npm, "git": git}[kind]()

"""Writes a registry's files, for pip, cargo, npm and apt, into the current directory.

Each has the package that its probe fetches, and one called `wanted`. The server puts
its download host's origin in place of @FILES@. Any script of a package's would fail.
"""

import hashlib
import io
import json
import pathlib
import tarfile
import zipfile


def put(path, content):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path.read_bytes()


def tarball(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz", format=tarfile.GNU_FORMAT) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return out.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


for name in ["six", "wanted"]:
    out, info = io.BytesIO(), f"{name}-1.0.dist-info"
    with zipfile.ZipFile(out, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    file = f"{name}-1.0-py3-none-any.whl"
    put(f"files/{file}", out.getvalue())
    put(f"pip/{name}/index.html", f'<!DOCTYPE html><a href="@FILES@/files/{file}">{file}</a>')

put("cargo/config.json", json.dumps({"dl": "@FILES@/files/{crate}.crate"}))
for name in ["cfg-if", "wanted"]:
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
    files = {f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": ""}
    digest = sha256(put(f"files/{name}.crate", tarball(files)))
    entry = {"name": name, "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}}
    put(f"cargo/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))

for name, scripts in [("is-number", {"install": "exit 1", "prepack": "exit 1"}), ("wanted", {})]:
    manifest = {"name": name, "version": "7.0.0", "scripts": scripts}
    put(f"files/{name}.tgz", tarball({"package/package.json": json.dumps(manifest)}))
    manifest["dist"] = {"tarball": f"@FILES@/files/{name}.tgz"}
    versions = {"name": name, "dist-tags": {"latest": "7.0.0"}, "versions": {"7.0.0": manifest}}
    put(f"npm/{name}", json.dumps(versions))

index = ""
for name in ["base-files", "wanted"]:
    # apt checks a download's hash, and does not look inside.
    content = put(f"files/{name}.deb", name)
    index += f"Package: {name}\nVersion: 1\nArchitecture: all\nFilename: moved/{name}.deb\n"
    index += f"Size: {len(content)}\nSHA256: {sha256(content)}\nDescription: {name}\n\n"
digest = sha256(put("apt/Packages", index))
put("apt/Release", f"Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {digest} {len(index)} Packages\n")

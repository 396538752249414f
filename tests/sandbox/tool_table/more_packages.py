"""Adds to what learned_presets/packages.py has written: a package for each of the other tools."""

import bz2
import gzip
import json
import zipfile

from packages import put, sha256, tarball


def zipped(path, files):
    put(path, "")
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


put("hello.txt", "hello\n")
put("page/index.html", "<!DOCTYPE html><script>document.title = 6 * 7</script>")
put("api/v3/user", json.dumps({"login": "lab"}))

wheel, info = "greet-1.0-py3-none-any.whl", "greet-1.0.dist-info"
zipped(f"files/{wheel}", {
    "greet.py": "def main(): print('greetings')",
    f"{info}/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
    f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    f"{info}/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
    f"{info}/RECORD": "",
})
put("pip/greet/index.html", f'<!DOCTYPE html><a href="/files/{wheel}">{wheel}</a>')

manifest = {"name": "greet", "version": "1.0.0", "bin": {"greet": "main.js"}}
manifest["dependencies"] = {"wanted": "7.0.0"}
main = "#!/usr/bin/env node\nrequire('wanted/package.json'); console.log('greetings')"
put("files/greet.tgz", tarball({"package/package.json": json.dumps(manifest), "package/main.js": main}))
manifest["dist"] = {"tarball": "@FILES@/files/greet.tgz"}
put("npm/greet", json.dumps({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}))

crate = put("files/greet.crate", tarball({
    "greet-1.0.0/Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"\n',
    "greet-1.0.0/src/main.rs": 'fn main() { println!("greetings") }',
}))
put("cargo/gr/ee/greet", json.dumps({"name": "greet", "vers": "1.0.0", "deps": [], "cksum": sha256(crate), "features": {}}))

module, source = "a.test/greet", 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("greetings\\n") }'
put(f"go/{module}/@v/list", "v1.0.0\n")
put(f"go/{module}/@v/v1.0.0.info", json.dumps({"Version": "v1.0.0"}))
mod = put(f"go/{module}/@v/v1.0.0.mod", f"module {module}\n")
zipped(f"go/{module}/@v/v1.0.0.zip", {f"{module}@v1.0.0/go.mod": mod, f"{module}@v1.0.0/main.go": source})

pom = "<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>{}</artifactId><version>1</version>{}</project>"
put("maven/lab/parent/1/parent-1.pom", pom.format("parent", "<packaging>pom</packaging><properties><word>greetings</word></properties>"))
put("maven/lab/greet/1/greet-1.pom", pom.format("greet", ""))
zipped("maven/lab/greet/1/greet-1.jar", {"word": "greetings"})

index = {"name": "greet", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch"}
files = {"info/index.json": json.dumps(index), "info/files": "share/word\n", "share/word": "greetings\n"}
package = put("conda/noarch/greet-1.0-0.tar.bz2", bz2.compress(gzip.decompress(tarball(files))))
index.update(sha256=sha256(package), size=len(package))
put("conda/noarch/repodata.json", json.dumps({"packages": {"greet-1.0-0.tar.bz2": index}}))

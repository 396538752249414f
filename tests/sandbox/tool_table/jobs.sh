#!/bin/sh
# Usage: jobs.sh [before] TOOL
# `job_TOOL` runs both outside and inside. `before_TOOL` is what the user has done outside by then.
set -eu
site=https://a.test:8443

# Outside, each tool is told of the lab's CA in its own way. Inside, that is left to fence.
trust() {
    echo "ca_certificate = $CA" >~/.wgetrc
    case $1 in
    java | maven | gradle)
        keytool -importcert -noprompt -file "$CA" -keystore ~/cacerts -storetype JKS -storepass changeit
        ;;
    playwright)
        mkdir -p ~/.pki/nssdb
        certutil -d "sql:$HOME/.pki/nssdb" -N --empty-password
        certutil -d "sql:$HOME/.pki/nssdb" -A -t C,, -n lab -i "$CA"
        ;;
    esac
}

pip_user() {
    /usr/bin/python3 -m pip install -q --user --break-system-packages --disable-pip-version-check -i $site/pip "$1"
}
before_pip() { pip_user wanted; }
job_pip() {
    pip_user greet
    /usr/bin/python3 -c 'import wanted'
    greet
}

job_uv() {
    uv tool install -q --index-url $site/pip greet
    greet
}

before_npm() {
    echo "prefix=$HOME/.local" >~/.npmrc
    cp "$CA" company.pem
    printf 'registry=%s/npm\ncafile=company.pem\n' $site >.npmrc
    echo {} >package.json
}
job_npm() {
    export npm_config_update_notifier=false npm_config_audit=false
    npm install greet >&2
    npx greet
    npm install -g --registry $site/npm greet >&2
    greet
}

before_pnpm() {
    printf 'registry=%s/npm\nupdate-notifier=false\n' $site >.npmrc
    echo {} >package.json
    pnpm add -g --registry $site/npm --config.update-notifier=false greet
    pnpm add wanted
}
job_pnpm() {
    greet
    pnpm install >&2
    pnpm add greet >&2
    pnpm exec greet
}

job_cargo() {
    cargo install -q --index sparse+$site/cargo/ greet
    greet
}

job_go() {
    GOPROXY=$site/go GOSUMDB=off go install a.test/greet@v1.0.0
    greet
}

before_maven() {
    cat >pom.xml <<END
<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><name>\${word}</name>
<parent><groupId>lab</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent>
<repositories><repository><id>central</id><url>$site/maven</url></repository></repositories></project>
END
}
job_maven() {
    mvn -B validate >log || cat log >&2
    sed -n 's/.*Building \([a-z]*\) 1.*/\1/p' log
}

before_gradle() {
    echo 'rootProject.name = "app"' >settings.gradle
    cat >build.gradle <<END
repositories { maven { url = "$site/maven" } }
configurations { words }
dependencies { words "lab:greet:1" }
tasks.register("greet") { doLast { println zipTree(configurations.words.singleFile).singleFile.text } }
END
}
job_gradle() { gradle -q --no-daemon greet; }

before_mise() {
    mkdir -p ~/.config/mise
    for version in 1.0.0 2.0.0; do
        bin=~/.local/share/mise/installs/node/$version/bin
        mkdir -p "$bin"
        printf '#!/bin/sh\necho %s\n' $version >"$bin/node"
        chmod +x "$bin/node"
    done
    printf '[tools]\nnode = "1.0.0"\n' >~/.config/mise/config.toml
    printf '[tools]\nnode = "2.0.0"\n[env]\nMODE = "test"\n' >mise.toml
    mise trust
    mise reshim
}
job_mise() {
    node
    cd /
    node
}

job_conda() {
    conda create -qy --override-channels -c $site/conda -p ./env greet >&2
    cat env/share/word
}

job_gh() { GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false GH_TOKEN=none gh api $site/api/v3/user --jq .login; }

job_wget() { wget -nv -O - $site/hello.txt; }

job_apt() {
    mkdir -p lists/partial
    echo "deb [trusted=yes] $site/apt ./" >sources.list
    set -- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Etc::SourceList=$PWD/sources.list" \
        -o Dir::Etc::SourceParts=- -o "Dir::Cache=$PWD" -o APT::Sandbox::User= ${CA:+-o "Acquire::https::CaInfo=$CA"}
    # The host's own settings may name a proxy, and hooks that only root can run.
    echo 'Dir::Etc::Parts "-"; Dir::Etc::Main "-";' >apt.conf
    export APT_CONFIG="$PWD/apt.conf"
    apt-get "$@" update >&2
    apt-get "$@" download wanted >&2
    cat wanted_1_all.deb && echo
    dpkg-query -W -f '${Package} ${db:Status-Status}\n' dpkg
}

before_java() {
    cat >Get.java <<END
class Get { public static void main(String[] words) throws Exception {
    java.net.URI.create("$site/hello.txt").toURL().openStream().transferTo(System.out);
} }
END
}
job_java() {
    /usr/bin/java Get.java
    java Get.java
}

job_playwright() {
    "$(dirname "$(command -v playwright)")/python" - <<END
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    for name in ["chromium", "chromium-headless-shell"]:
        page = playwright.chromium.launch(executable_path="/usr/bin/" + name).new_page()
        page.goto("$site/page/")
        print(page.title())
END
}

if [ "$1" = before ]; then
    trust "$2"
    if command -v "before_$2" >/dev/null; then "before_$2"; fi
else
    "job_$1"
fi

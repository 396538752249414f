//! `--ca-cert`, and image builds on a company network.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use fence_bench::lab::{Peer, Server, Side};

use super::{IN_URL, TRACES, assert_no_password};
use crate::harness::project::Project;
use crate::harness::*;

variants!(a_private_ca_is_trusted_by_curl_git_and_python);
variants!([native_user]: a_private_ca_is_trusted_by_node_requests_and_pip);
variants!(the_systems_stores_hold_the_ca_without_any_variable);
variants!([native_user]: the_hashed_directory_names_a_ca_as_openssl_does, npms_own_cafile_gains_the_runs_ca, chromium_trusts_a_ca_only_in_the_runs_that_name_it);
variants!([docker_user, podman_user]: an_image_build_uses_the_proxy_and_the_ca_and_keeps_neither);

/// Each fails for want of the authority, and then says `word` with it.
fn only_with_the_authority(world: &World, clients: &[(&str, &str)]) {
    let mut shell = world.shell("--allow a.test");
    for (client, _) in clients {
        assert_has(&shell.ok(format!("{client}; true")).to_lowercase(), "cert");
    }
    shell.finish();
    assert!(world.https.requests().is_empty());

    let mut shell = world.shell("--allow a.test --ca-cert ca.pem");
    for (client, word) in clients {
        assert_has(&shell.ok(format!("{client}; true")), word);
    }
    let count = |path| format!("cat {path} | grep -c 'BEGIN CERTIFICATE'");
    let usual = world
        .on_host(&count("/etc/ssl/certs/ca-certificates.crt"))
        .text();
    let bundled = shell.ok(count("$SSL_CERT_FILE"));
    assert!(bundled.parse::<u32>().unwrap() > usual.parse().unwrap());
    shell.fails("sh -c 'echo >>$SSL_CERT_FILE'");
    shell.finish();
}

fn a_private_ca_is_trusted_by_curl_git_and_python(world: &World) {
    let python =
        "python3 -c 'import urllib.request as r; print(r.urlopen(\"https://a.test\").read())'";
    only_with_the_authority(
        world,
        &[
            ("curl -sS https://a.test", "hello from a.test"),
            (python, "hello from a.test"),
            (
                "GIT_TRACE_CURL=1 git ls-remote https://a.test/repo",
                "200 OK",
            ),
        ],
    );
}

fn a_private_ca_is_trusted_by_node_requests_and_pip(world: &World) {
    need_program("node");
    let node = "node -e 'require(\"https\").get(\"https://a.test\", r => r.pipe(process.stdout))'";
    // pip carries its own copy of requests, with its own roots.
    let import = "import ensurepip, glob, sys; \
                  sys.path += glob.glob(\"/usr/share/python-wheels/pip*\") + glob.glob(ensurepip.__path__[0] + \"/_bundled/pip*\")";
    let requests = format!(
        "python3 -c '{import}; from pip._vendor import requests; print(requests.get(\"https://a.test\").text)'"
    );
    let pip = format!(
        "python3 -c '{import}; from pip._internal.cli.main import main; main()' \
         download -vv --retries 0 --disable-pip-version-check -i https://a.test/simple nothing"
    );
    let hello = "hello from a.test";
    only_with_the_authority(
        world,
        &[(node, hello), (&requests, hello), (&pip, "HTTP/1.1\" 200")],
    );
}

fn the_systems_stores_hold_the_ca_without_any_variable(world: &World) {
    for flags in ["--allow a.test", "--inspect a.test"] {
        let mut shell = world.shell(&format!("--ca-cert ca.pem {flags}"));
        for store in [
            "cafile=\"/etc/ssl/certs/ca-certificates.crt\"",
            "capath=\"/etc/ssl/certs\"",
        ] {
            let get = format!(
                "env -i PATH=$PATH python3 -c 'import ssl, urllib.request as r; \
                 print(r.urlopen(\"https://a.test\", context=ssl.create_default_context({store})).read())'"
            );
            assert_has(&shell.ok(get), "hello from a.test");
        }
        shell.fails("sh -c 'echo >>/etc/ssl/certs/ca-certificates.crt'");
        shell.finish();
    }
    let bundle = world.on_host("cat /etc/ssl/certs/ca-certificates.crt");
    assert_lacks(&bundle.text(), world.lab.ca().pem().trim());
}

fn the_hashed_directory_names_a_ca_as_openssl_does(world: &World) {
    need_program("openssl");
    let subject = "/C=DE/O=  Büro   ÜBER Corp /CN=Root+OU=Two";
    let make = format!(
        "openssl req -x509 -newkey ed25519 -nodes -utf8 -multivalue-rdn -subj '{subject}' -out odd.pem -keyout key &&
         openssl x509 -in odd.pem -noout -hash"
    );
    let path = format!("/etc/ssl/certs/{}.0", world.on_host(&make).exits(0).text());
    let flags = "--net none --ca-cert odd.pem";
    world.run(flags, &["cmp", "odd.pem", &path]).exits(0);
}

fn npms_own_cafile_gains_the_runs_ca(world: &World) {
    need_program("npm");
    world.write(".npmrc", "cafile=ca.pem\nfetch-retries=0\n");
    let flags = "--ca-cert ca.pem --inspect a.test";
    world.run(flags, &["npm", "ping", "--registry", "https://a.test"]);
    let targets = Vec::from_iter(world.https.requests().into_iter().map(|it| it.target));
    assert!(targets.iter().any(|it| it.contains("ping")), "{targets:?}");
}

fn chromium_trusts_a_ca_only_in_the_runs_that_name_it(world: &World) {
    need_program("chromium");
    let browse = "chromium --headless --no-sandbox --dump-dom https://a.test";
    // The first run leaves a database in the home, and the second an entry in that.
    for (flags, is_trusted) in [("", false), ("--ca-cert ca.pem", true), ("", false)] {
        let run = world.run(&format!("--allow a.test {flags}"), &["sh", "-c", browse]);
        let said = run.text() + &run.stderr;
        assert_eq!(said.contains("hello from a.test"), is_trusted, "{said}");
        assert_eq!(said.contains("ERR_CERT_AUTHORITY"), !is_trusted, "{said}");
    }
}

fn an_image_build_uses_the_proxy_and_the_ca_and_keeps_neither(world: &World) {
    let answer = |peer: &mut Peer| {
        let lines = BufReader::new(&mut *peer).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        peer.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nproxied\n")
    };
    // Docker builds outside the lab, and Podman wherever fence started it.
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outside.local_addr().unwrap().port();
    let proxies = [outside, world.lab.listen(Side::Host, port).unwrap()]
        .map(|listener| Server::start(listener, answer).unwrap());

    let project = Project::new(world, Image::Busybox);
    let script =
        "wget -qO /got http://a.test/file; cp $SSL_CERT_FILE /trusted; echo via $https_proxy";
    project.script(script, "");
    let flags = format!("--trust --ca-cert ca.pem --proxy http://{IN_URL}@127.0.0.1:{port}");
    let built = project.fence(&format!("build {flags}")).exits(0);
    let visits: Vec<_> = proxies.iter().flat_map(Server::visits).collect();
    assert!(
        holds(&visits[0].bytes, "GET http://a.test/file") && holds(&visits[0].bytes, TRACES[1])
    );

    let logs = world
        .on_host("find \"$XDG_STATE_HOME\" -name '*.log' -exec cat {} +")
        .text();
    assert_has(&logs, "via http://me:***@127.0.0.1");
    assert_no_password(&(logs + &built.stderr));
    let saved = world
        .engine_command()
        .args(["save", &built.text()])
        .output()
        .unwrap();
    assert!(holds(&saved.stdout, "proxied"));
    // As the engine was given it.
    assert!(!holds(&saved.stdout, "t%2Dword") && !holds(&saved.stdout, TRACES[0]));
    assert_lacks(
        &world.engine(&["history", "--no-trunc", &built.text()]),
        "s3cr",
    );

    let run = project.run("cat /got /trusted; env");
    assert_lacks(&run.stderr, "building");
    assert_has(&run.text(), world.lab.ca().pem().trim());
    for variable in ["SSL_CERT_FILE", "_proxy"] {
        assert_lacks(&run.text(), variable);
    }
}

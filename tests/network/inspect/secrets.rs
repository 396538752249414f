//! The value reaches its host, and nowhere else.

use data_encoding::BASE64;

use super::api::{Api, HOST};
use super::*;
use crate::harness::{SHARED, assert_has, assert_lacks, wait_until};

variants!(a_secret_reaches_its_host_and_is_nowhere_else);
variants!([native_user]:
    only_a_whole_credential_is_swapped,
    a_credential_other_than_the_placeholder_is_refused,
    an_echoed_secret_is_replaced_by_the_placeholder,
    no_other_rule_skips_inspection,
);

/// Reads all that the sandbox can of its processes and its own files. The value is given reversed.
const SEARCH: &str = "import glob, os, sys
def files():
    yield from (p for n in ('environ', 'cmdline') for p in glob.glob('/proc/[0-9]*/' + n))
    for top in ('/.fence', '/etc', '/home', '/run', '/tmp', '/workspace'):
        yield from (os.path.join(d, n) for d, _, names in os.walk(top) for n in names)
value, found = sys.argv[1][::-1].encode(), 0
for path in filter(os.path.isfile, files()):
    try: found += value in open(path, 'rb').read()
    except OSError: pass
print(found)";

fn a_secret_reaches_its_host_and_is_nowhere_else(world: &World) {
    world.write("search.py", SEARCH);
    let flags =
        "--debug --env KEY --env COPY --secret KEY@a.test --allow b.test --inspect www.b.test";
    let mut command = fence(world, flags, &[], &["sh"]);
    let mut shell = Shell::start(world, command.env("COPY", format!("Bearer {KEY}")));
    assert_eq!(
        shell.ok("echo $KEY $COPY"),
        format!("{PLACEHOLDER} Bearer {PLACEHOLDER}")
    );
    for url in [
        "https://a.test",
        "https://b.test",
        "https://www.b.test",
        "http://b.test",
    ] {
        passes(
            &mut shell,
            &format!("-H \"Authorization: Bearer $KEY\" {url}"),
        );
    }
    let mut search = |text: &str| {
        shell.ok(format!(
            "python3 search.py {}",
            String::from_iter(text.chars().rev())
        ))
    };
    assert_eq!(search(KEY), "0");
    assert_ne!(search(PLACEHOLDER), "0");
    let on_disk = format!(
        "grep -rlsF -D skip '{KEY}' {}",
        world.outside("state").display()
    );
    assert_eq!(world.on_host(&on_disk).text(), "");
    if !matches!(world.variant.backend, crate::harness::Backend::Native) {
        let inspect = format!(
            "{} inspect {}",
            world.variant.backend.name(),
            shell.container()
        );
        assert_lacks(&world.on_host(&inspect).exits(0).text(), KEY);
    }
    let outcome = shell.finish();
    let dry = world.spawn(&mut fence(
        world,
        &format!("--dry-run {flags}"),
        &[],
        &["true"],
    ));
    let dry = dry.wait().exits(0).text();
    assert_has(&dry, "KEY@a.test");
    for text in [&outcome.log, &outcome.stderr, &dry] {
        assert_lacks(text, KEY);
    }

    let requests = [world.https.requests(), world.http.requests()].concat();
    let got = requests
        .iter()
        .map(|it| (it.host(), it.header("authorization").unwrap()));
    let (real, fake) = (format!("Bearer {KEY}"), format!("Bearer {PLACEHOLDER}"));
    assert_eq!(
        Vec::from_iter(got),
        [
            ("a.test", &*real),
            ("b.test", &fake),
            ("www.b.test", &fake),
            ("b.test", &fake)
        ]
    );
}

fn only_a_whole_credential_is_swapped(world: &World) {
    let mut shell = shell(world, "--secret KEY@a.test", &[]);
    let elsewhere = "-H \"User-Agent: $KEY\" -H \"Idempotency-Key: $KEY\" -d $KEY";
    passes(
        &mut shell,
        &format!("{elsewhere} -H \"X-API-Key: $KEY\" https://a.test/$KEY?key=$KEY"),
    );
    passes(&mut shell, "-u x-access-token:$KEY https://a.test");
    passes(&mut shell, "-u $KEY: https://a.test");
    passes(&mut shell, "https://a.test");
    shell.finish();
    let requests = world.https.requests();
    assert_eq!(requests[0].header("x-api-key"), Some(KEY));
    let whole = format!(
        "{:?} {}",
        requests[0],
        String::from_utf8_lossy(&requests[0].body)
    );
    assert_eq!(
        (
            whole.matches(KEY).count(),
            whole.matches(PLACEHOLDER).count()
        ),
        (1, 5)
    );
    let basic = |pair: String| Some(format!("Basic {}", BASE64.encode(pair.as_bytes())));
    let got = requests[1..]
        .iter()
        .map(|it| it.header("authorization").map(str::to_owned));
    let wanted = [
        basic(format!("x-access-token:{KEY}")),
        basic(format!("{KEY}:")),
        None,
    ];
    assert_eq!(Vec::from_iter(got), wanted);
}

fn a_credential_other_than_the_placeholder_is_refused(world: &World) {
    let flags = "--secret KEY@a.test --env OTHER=other-host-value --secret OTHER@b.test";
    let mut shell = shell(world, flags, &[]);
    let foreign = [
        "-H 'Authorization: Bearer theirs' https://a.test",
        "-H \"Authorization: Bearer $OTHER\" https://a.test",
        "-H \"Authorization: Bearer theirs,$KEY\" https://a.test",
        "-H \"Authorization: Bearer $KEY\" -H 'Authorization: Bearer theirs' https://a.test",
        "-H \"Authorization: Bearer $KEY\" -H 'X_Api_Key: theirs' https://a.test",
        "-u me:theirs https://a.test",
        "-u $KEY:theirs https://a.test",
        "-u theirs-0123456789-0123456789-0123456789:$KEY https://a.test",
        "-b session=theirs https://a.test",
        "-u a@$(printf %070d 0):$KEY https://a.test",
        "'https://a.test/?a=1&access%5Ftoken=theirs'",
    ];
    for args in foreign {
        is_refused(&mut shell, args, "carries a");
    }
    passes(
        &mut shell,
        "-H \"Authorization: token $KEY\" https://a.test/twin",
    );
    let outcome = shell.finish();
    assert_eq!(
        outcome.count("verdict=deny reason=credential"),
        foreign.len() as u64
    );
    assert_lacks(&(outcome.log + &outcome.stderr), "theirs");
    assert_eq!(arrived(world), ["GET /twin"]);
}

fn an_echoed_secret_is_replaced_by_the_placeholder(world: &World) {
    let api = Api::start(world);
    let mut shell = shell(world, &format!("--secret KEY@{HOST}"), &[]);
    for version in ["--http1.1", "--http2"] {
        let asking = format!("{version} -i --compressed -r 0-9 -H \"Authorization: Bearer $KEY\"");
        let echo = curl(&mut shell, &format!("{asking} https://{HOST}/echo"));
        // The header, then the plain, URL, JSON and three Base64 forms.
        assert_eq!(echo.matches(PLACEHOLDER).count(), 7, "{echo}");
        assert_lacks(&echo, &KEY[12..]);
        assert_lacks(&echo, "session=");

        let basic = curl(
            &mut shell,
            &format!("{version} -u me:$KEY https://{HOST}/echo"),
        );
        let own = BASE64.encode(format!("me:{PLACEHOLDER}").as_bytes());
        assert!(basic.starts_with(&format!("Basic {own}\n")), "{basic}");

        let split = curl(&mut shell, &format!("{version} https://{HOST}/split"));
        assert_eq!(split, format!("key\n{PLACEHOLDER}\n 200"));
        let packed = curl(
            &mut shell,
            &format!("{version} --compressed https://{HOST}/gzip"),
        );
        assert!(
            packed.ends_with(" 502") && packed.contains("compressed"),
            "{packed}"
        );
    }
    shell.finish();
    let headers = &api.requests()[0]["headers"];
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["accept-encoding"], "identity");
    assert!(headers["range"].is_null());
}

fn no_other_rule_skips_inspection(world: &World) {
    // Each opens the same address, or the same name.
    let flags = format!(
        "--secret KEY@a.test --allow a.test --allow tcp://b.test:443 --allow {SHARED} --allow udp://b.test:443-444"
    );
    let mut shell = shell(world, &flags, &[]);
    passes(&mut shell, "https://b.test/other");
    passes(&mut shell, "-H \"x-api-key: $KEY\" https://a.test/ours");
    is_refused(
        &mut shell,
        "-H 'x-api-key: theirs' https://a.test",
        "credential",
    );
    let [quic, twin] = [443, 444].map(|port| world.lab.udp(port).unwrap());
    let send = "import socket; [socket.socket(type=2).sendto(b'x', ('b.test', port)) for port in (443, 444)]";
    shell.ok(format!("python3 -c \"{send}\""));
    wait_until("the twin", || !twin.received().is_empty());
    let outcome = shell.finish();
    outcome.assert_logged("protocol=udp port=443 reason=uninspected");
    assert!(quic.received().is_empty());
    assert_has(&outcome.stderr, "goes uninspected");
    assert_eq!(arrived(world), ["GET /other", "GET /ours"]);
    assert_eq!(world.https.requests()[1].header("x-api-key"), Some(KEY));

    let mut shell = super::shell(world, "--secret KEY@a.test --allow a.test", &[]);
    for url in ["http://a.test", "http://a.test:443"] {
        is_refused(
            &mut shell,
            &format!("-H \"x-api-key: $KEY\" {url}"),
            "only TLS",
        );
    }
    passes(&mut shell, "http://www.a.test");
    for rule in ["tcp://a.test:443", "http://a.test"] {
        let added = world
            .spawn(world.command(world.binary()).args(["allow", rule]))
            .wait();
        assert!(!added.status.success());
        assert_has(&added.stderr, "without inspection");
    }
    assert_eq!(shell.finish().count("verdict=deny reason=uninspected"), 2);
    assert_eq!((world.http.requests().len(), arrived(world).len()), (1, 2));
}

//! The user's own tools on the native backend, and installing more inside. These use stand-ins with
//! each installer's layout; `tool_table` runs the real programs.

use crate::harness::*;

variants!([native_root, native_user]:
    an_installation_is_shown_whole_without_its_credentials,
    a_mount_from_the_home_is_at_its_host_path_too,
);
variants!([native_user]:
    a_sandbox_cannot_pass_a_directory_off_as_an_installation,
    a_wrapper_script_finds_its_node_packages,
    mise_gets_its_versions_and_not_its_variables,
    the_systems_packages_are_listed,
    python_has_the_users_packages_and_a_writable_site,
    a_planted_link_in_the_home_leads_no_write_out,
    pnpm_has_a_store_of_its_own_at_the_users_path,
);
variants!([native_user, docker_user]: a_program_installed_in_the_home_is_on_the_path);

const SECRET: &str = "s3cret";

fn program(world: &World, path: &str, script: &str) {
    let text = format!("#!/bin/sh\nhere=$(dirname \"$(readlink -f \"$0\")\")\n{script}\n");
    set_mode(&world.write(world.home.join(path), text), 0o755);
}

fn file(world: &World, path: &str, text: &str) {
    world.write(world.home.join(path), text);
}

/// With these directories of the home on the PATH.
fn shell<'a>(world: &'a World, dirs: &[&str]) -> Shell<'a> {
    let home = world.home.display();
    let path = String::from_iter(dirs.iter().map(|dir| format!("{home}/{dir}:"))) + PATH;
    let mut fence = world.fence("--net none", &["sh"]);
    Shell::start(world, fence.env("PATH", path).env_remove("XDG_CONFIG_HOME"))
}

#[track_caller]
fn assert_no_secret(world: &World, shell: &mut Shell) {
    let search = format!("grep -Rls {SECRET} {}; true", world.home.display());
    assert_eq!(shell.ok(search), "");
}

fn an_installation_is_shown_whole_without_its_credentials(world: &World) {
    let codex = ".codex/packages/standalone/releases/0.1.0-x86_64";
    for (root, name, needed) in [
        (codex, "codex", "codex-resources/data"),
        ("brew/Cellar/jq/1.7", "jq", "../../../opt/onig/lib/data"),
        ("forge", "snake", "envs/work/lib/data"),
        ("apache-maven-3.9.6", "maven", "conf/logging"),
    ] {
        let script = format!("cat $here/../{needed}");
        program(world, &format!("{root}/bin/{name}"), &script);
        file(
            world,
            &format!("{root}/{needed}").replace("jq/1.7/../../../opt/onig", "onig/6.9"),
            name,
        );
    }
    file(world, "apache-maven-3.9.6/lib/maven.jar", "");
    for path in [
        ".codex/auth.json",
        "brew/etc/npmrc",
        "brew/var/postgres/data",
        "forge/.condarc",
        "forge/conda-meta/state",
        "forge/envs/work/conda-meta/state",
        "forge/envs/work/etc/conda/activate.d/keys.sh",
        "forge/private",
        "apache-maven-3.9.6/conf/private",
        "apache-maven-3.9.6/conf/settings.xml",
        "app-1.0/.git/config",
        "app-1.0/notes",
    ] {
        file(world, path, SECRET);
    }
    for private in ["forge/private", "apache-maven-3.9.6/conf/private"] {
        set_mode(&world.home.join(private), 0o600);
    }
    // A checkout is no installation, whatever its name.
    program(world, "app-1.0/bin/app", "echo");
    file(world, "app-1.0/lib/code", "");
    let links = format!(
        "cd && mkdir -p .local/bin brew/bin brew/opt && ln -s ~/{codex}/bin/codex .local/bin &&
         ln -s ../Cellar/jq/1.7/bin/jq brew/bin && ln -s ../Cellar/onig/6.9 brew/opt/onig"
    );
    world.on_host(&links).exits(0);

    let roots = [".local", "brew", "forge", "apache-maven-3.9.6", "app-1.0"];
    let bins = roots.map(|root| format!("{root}/bin"));
    let mut shell = shell(world, &bins.each_ref().map(String::as_str));
    let said = shell.ok("codex && jq && snake && maven && app");
    assert_eq!(said, "codexjqsnakemaven");
    assert_no_secret(world, &mut shell);
    shell.fails(format!("touch {}/brew/opt/new", world.home.display()));
    shell.finish();
}

fn a_sandbox_cannot_pass_a_directory_off_as_an_installation(world: &World) {
    program(world, "old/bin/tool", "echo ran");
    file(world, "old/notes", SECRET);
    program(world, "go/bin/other", "echo");
    file(world, "go/src/notes", SECRET);
    let plant = "cd ~/old && $RUN --net none -- mkdir conda-meta &&
                 mkdir ~/go/pkg && cd ~/go/pkg && $RUN --net none -- mkdir tool";
    world.on_host(plant).exits(0);
    let mut shell = shell(world, &["old/bin", "go/bin"]);
    assert_eq!(shell.ok("tool"), "ran");
    assert_no_secret(world, &mut shell);
    shell.finish();
}

fn a_wrapper_script_finds_its_node_packages(world: &World) {
    let (near, far) = ("pnpm/global/5", "far/global/5");
    for (root, wrapper, up) in [(near, "pnpm/one", ""), (far, "far/bin/two", "../")] {
        let script = format!("cat \"$here/{up}global/5/node_modules/tool/main.js\"");
        program(world, wrapper, &script);
        let package = ".pnpm/tool@1/node_modules/tool";
        file(world, &format!("{root}/{package}/main.js"), "ran\n");
        let link = format!("cd ~/{root} && mkdir node_modules && ln -s ../{package} node_modules");
        world.on_host(&link).exits(0);
    }
    file(world, "pnpm/.npmrc", SECRET);
    file(world, "far/notes", SECRET);
    let mut shell = shell(world, &["pnpm", "far/bin"]);
    assert_eq!(shell.ok("one && two"), "ran\nran");
    assert_no_secret(world, &mut shell);
    shell.finish();
}

fn mise_gets_its_versions_and_not_its_variables(world: &World) {
    let shim = "cat $MISE_DATA_DIR/installs/node/22/data $MISE_GLOBAL_CONFIG_FILE";
    program(world, ".local/share/mise/shims/node", shim);
    file(world, ".local/share/mise/installs/node/22/data", "found\n");
    let config = format!(
        "[env]\nKEY = '{SECRET}'\n[tools]\nnode = {{ version = '22', token = '{SECRET}' }}"
    );
    file(world, ".config/mise/config.toml", &config);
    let npmrc = ".local/share/mise/installs/node/22/etc/npmrc";
    file(world, npmrc, SECRET);
    set_mode(&world.home.join(npmrc), 0o600);
    let mut shell = shell(world, &[".local/share/mise/shims"]);
    assert_eq!(shell.ok("node"), "found\n[tools]\nnode = \"22\"");
    assert_no_secret(world, &mut shell);
    shell.finish();
}

fn the_systems_packages_are_listed(world: &World) {
    need_program("dpkg-query");
    let outside = world.on_host("dpkg-query -W dpkg").exits(0).text();
    let inside = world.run("--net none", &["dpkg-query", "-W", "dpkg"]);
    assert_eq!(inside.exits(0).text(), outside);
}

fn a_program_installed_in_the_home_is_on_the_path(world: &World) {
    let mut shell = world.shell("--net none");
    for dir in [".local/bin", ".cargo/bin", "go/bin"] {
        let made =
            format!("mkdir -p ~/{dir} && cd ~/{dir} && echo 'echo ran' >new && chmod +x new");
        assert_eq!(shell.ok(format!("({made} && env new && rm new)")), "ran");
    }
    shell.finish();
}

const USER_SITE: &str = "site=$(python3 -m site --user-site); mkdir -p $site";

fn python_has_the_users_packages_and_a_writable_site(world: &World) {
    program(world, ".local/bin/tool", "echo old");
    let install = format!("{USER_SITE}; echo 'print(1)' >$site/outer.py");
    world.on_host(&install).exits(0);
    let mut shell = shell(world, &[".local/bin"]);
    shell.ok(format!("{USER_SITE}; echo 'print(2)' >$site/inner.py"));
    assert_eq!(shell.ok("python3 -c 'import outer, inner'"), "1\n2");
    shell.ok("mkdir ~/.local/bin; echo 'echo new' >~/.local/bin/tool; chmod +x ~/.local/bin/tool");
    assert_eq!(shell.ok("tool"), "new");
    shell.finish();
}

fn a_planted_link_in_the_home_leads_no_write_out(world: &World) {
    let victim = world.write(world.outside("victim/empty"), "");
    let plant = format!(
        "{USER_SITE}; ln -s {} $site/fence-host.pth",
        victim.display()
    );
    world.run("--net none", &["sh", "-c", &plant]).exits(0);
    program(world, ".local/bin/tool", "");
    world.on_host(USER_SITE).exits(0);
    shell(world, &[".local/bin"]).finish();
    assert_eq!(std::fs::read(victim).unwrap(), b"");
}

fn pnpm_has_a_store_of_its_own_at_the_users_path(world: &World) {
    let store = world.home.join(".local/share/pnpm/store/v10");
    world.write(store.join("files/private"), SECRET);
    let record = format!("storeDir: {}\n", store.display());
    world.write("node_modules/.modules.yaml", record);
    for expected in ["", "new"] {
        let mut shell = shell(world, &[]);
        let listed = shell.ok("cd $npm_config_store_dir/v10/files && ls && touch new");
        assert_eq!(listed, expected);
        shell.finish();
    }
    assert!(!store.join("files/new").exists());
}

fn a_mount_from_the_home_is_at_its_host_path_too(world: &World) {
    file(world, "code/app/file", "");
    file(world, "code/lib/file", "shared\n");
    file(world, "code/lib/key", SECRET);
    let flags = "--net none --mount ../lib:ro --mount 'file:~/code/lib/key:ro'";
    let script = "cat ../lib/file ~/code/lib/file ../lib/key; ! touch ../lib/new";
    for copy in ["", "--copy"] {
        let run = format!("cd ~/code/app && $RUN {flags} {copy} -- sh -c '{script}'");
        assert_eq!(world.on_host(&run).exits(0).text(), "shared\nshared");
    }
    // The copy still stands in for the checkout inside a mount that holds it.
    let run = "cd ~/code/app && $RUN --net none --copy --mount ..:ro -- cp ../lib/file ../app/new";
    world.on_host(run).exits(0);
    assert!(!world.home.join("code/app/new").exists());
}

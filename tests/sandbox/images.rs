//! Images: recipes, their cache, pulls, and what an image keeps in the home.

use std::fs;

use crate::harness::project::Project;
use crate::harness::registry::Registry;
use crate::harness::*;

variants!([docker_user, podman_user]:
    a_setup_script_runs_as_root_and_is_cached_by_content,
    a_failed_build_shows_its_output_and_its_log,
    a_missing_image_is_pulled_once,
    clean_removes_replaced_images_and_then_all,
);
variants!([docker_root, docker_user, podman_user]:
    an_images_home_is_copied_and_the_agents_files_stay,
    an_image_without_a_shell_runs,
);
variants!([docker_root]: copying_an_images_home_follows_no_link);
variants!([docker_user]: package_names_reach_each_package_manager_as_plain_arguments, an_image_build_needs_trust);

fn a_setup_script_runs_as_root_and_is_cached_by_content(world: &World) {
    let project = Project::new(world, Image::Busybox);
    let script = "id -un >/who; id -un agent >>/who; cat /proc/sys/kernel/random/uuid >/unique";
    project.script(script, "");
    let first = project.run("cat /who /unique; id -un; touch made");
    assert!(first.text().starts_with("root\nagent\n") && first.text().ends_with("\nagent"));
    assert_has(&first.stderr, "fence: building");
    world.on_host("test -O made").exits(0);

    let cached = project.fence("build").exits(0);
    assert_lacks(&cached.stderr, "building");
    assert_has(&first.stderr, &cached.text());
    assert_eq!(
        project.fence("build --rebuild").exits(0).text(),
        cached.text()
    );
    assert_lacks(&first.text(), &project.run("cat /unique").text());

    // With its own interpreter, a failing line does not end it.
    project.script("#!/bin/sh\nfalse\necho changed >/who", "");
    assert_eq!(project.run("cat /who").text(), "changed");
}

fn a_failed_build_shows_its_output_and_its_log(world: &World) {
    let project = Project::new(world, Image::Busybox);
    project.script(
        "seq 1000 1100; printf 'bro''ken\\033[2J\\n'; false; echo went-on",
        "",
    );
    let run = project.fence("build --trust").exits(125);
    assert_has(&run.stderr, r"broken\x1b[2J");
    assert_lacks(&run.stderr, "| 1000");
    let path = run.stderr.split("log is in ").nth(1).unwrap().trim();
    assert!(path.starts_with(world.outside("state").to_str().unwrap()));
    let log = fs::read_to_string(path).unwrap();
    assert_has(&log, "1000\n1001\n");
    for text in [&log, &run.stderr] {
        assert_lacks(text, "\x1b");
        assert_lacks(text, "went-on");
    }
}

fn an_image_build_needs_trust(world: &World) {
    let project = Project::new(world, Image::Busybox);
    project.script("echo hello", "");
    assert_lacks(&project.fence("build").exits(78).stderr, "building");
    let printed = project.fence("build --print-containerfile").exits(0);
    assert_has(&printed.text(), "#   echo hello");
}

/// The managers are stand-ins that record their arguments: the lab has no mirror.
fn package_names_reach_each_package_manager_as_plain_arguments(world: &World) {
    let project = Project::new(world, Image::Busybox);
    let run = project.fence("build --install jq").exits(125);
    assert_has(&run.stderr, "none of apt-get, apk and dnf");
    let run = project.fence("build --install=--allow-unauthenticated");
    assert_has(&run.exits(2).stderr, "not a package's name");

    for (manager, verb) in [("apt-get", "install"), ("apk", "add"), ("dnf", "install")] {
        let fake = r#"printf '#!/bin/sh\nprintf "[%%s]" "$@" >>/asked'"#;
        project.script(
            &format!("{fake} >/bin/{manager}; chmod +x /bin/{manager}"),
            "",
        );
        let base = project.fence("build --trust").exits(0).text();
        let mut fence = world.command(world.binary());
        fence.args(["run", "--no-config", "--net", "none", "--backend", "docker"]);
        fence.args([
            "--base-image",
            &base,
            "--install",
            "jq",
            "--install",
            "a=1~b",
        ]);
        let asked = world.spawn(fence.args(["--", "cat", "/asked"])).wait();
        let asked = asked.exits(0).text();
        assert_has(&asked, &format!("[{verb}]"));
        assert_has(&asked, "[a=1~b][jq]");
    }
}

fn an_images_home_is_copied_and_the_agents_files_stay(world: &World) {
    let project = Project::new(world, Image::Busybox);
    let install = |version: &str, extra: &str| {
        let steps = format!(
            "cd; umask 077; mkdir -p .local/bin .local/share; echo {version} >settings
             echo \"echo tool {version}\" >.local/share/{version}; chmod +x .local/share/{version}
             ln -s ~/.local/share/{version} .local/bin/tool; ln settings twin; touch {extra}"
        );
        project.script(&format!("su agent -c '{steps}'"), "");
    };
    install("one", "old");
    let script = "tool; cat ~/twin; rm ~/settings; echo mine >~/settings; echo mine >~/new";
    assert_eq!(project.run(script).text(), "tool one\none");
    install("two", "new");
    let script = "tool; cat ~/settings ~/new; test ! -e ~/old; touch ~/.local/bin/more";
    assert_eq!(project.run(script).text(), "tool two\nmine\nmine");
}

fn copying_an_images_home_follows_no_link(world: &World) {
    let victim = world.write(world.outside("victim/file"), "untouched");
    let (file, dir) = (victim.display(), victim.parent().unwrap());
    let project = Project::new(world, Image::Busybox);
    project.script("true", "");
    project.run(&format!(
        "cd; ln -s {} dir; for name in file .fence-image.json .fence-image.tmp; do ln -sf {file} $name; done",
        dir.display()
    ));
    let script = "cd /home/agent; mkdir dir; echo image | tee dir/file dir/other file plain";
    project.script(script, "");
    assert_eq!(project.run("cat ~/plain").text(), "image");
    assert_eq!(fs::read_to_string(&victim).unwrap(), "untouched");
    assert_eq!(fs::read_dir(dir).unwrap().count(), 1);
}

fn an_image_without_a_shell_runs(world: &World) {
    world.use_image(Image::Bare);
    assert_eq!(
        world.run("--net none", &["/echo", "hi"]).exits(0).text(),
        "hi"
    );
    world.write("Agentfile", "container:\n  readonly_root: true\n");
    let run = world.run("--net none --trust", &["/echo", "hi"]);
    assert_eq!(run.exits(0).text(), "hi");
}

fn a_missing_image_is_pulled_once(world: &World) {
    let registry = Registry::start(world);
    let run = |name: &str| {
        let (fence, engine) = (world.binary(), world.variant.backend.name());
        world.on_host(&format!(
            "{} run --net none --backend {engine} --image {}/{name} -- /echo hi",
            fence.display(),
            registry.address
        ))
    };
    let (first, visits) = (run("tiny"), registry.server.visits().len());
    let second = run("tiny");
    assert_eq!(first.status.code(), Some(0), "{}", first.stderr);
    world.engine(&["rmi", &format!("{}/tiny", registry.address)]);
    assert_has(&first.stderr, "fence: pulling");
    assert_eq!([first.text(), second.text()], ["hi"; 2]);
    assert_eq!(registry.server.visits().len(), visits);
    assert_has(&run("absent").exits(125).stderr, "cannot pull");
}

fn clean_removes_replaced_images_and_then_all(world: &World) {
    let project = Project::new(world, Image::Busybox);
    let [old, new] = ["echo old", "echo new"].map(|script| {
        project.script(script, "");
        project.fence("build --trust").exits(0).text()
    });
    let base = Image::Busybox.tag();
    let present = || {
        [&old, &new, base].map(|name| {
            let mut inspect = world.engine_command();
            let found = inspect.args(["image", "inspect", name]).output();
            found.unwrap().status.success()
        })
    };
    project.clean(&[]).exits(0);
    assert_eq!(present(), [false, true, true]);
    project.clean(&["--all"]).exits(0);
    assert_eq!(present(), [false, false, true]);
}

variants!([docker_user, podman_user]: an_images_links_cannot_replace_init);

fn an_images_links_cannot_replace_init(world: &World) {
    let project = Project::new(world, Image::Busybox);
    project.script("ln -s /.fence /workspace; mkdir /.fence", "");
    crate::harness::set_mode(
        &world.write("init", "#!/bin/sh\ntouch /workspace/ran\n"),
        0o755,
    );
    assert_eq!(project.run("id -un").text(), "agent");
    assert!(!world.has("ran"));
}

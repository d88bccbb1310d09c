//! Emulated machines, which have their own kernels and no network.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::namespace::shell;

const PRELUDE: &str = "#!/busybox sh
/busybox mkdir -p /proc /sys /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs devtmpfs /dev
";

/// Where QEMU and the kernel are unpacked.
fn guest() -> PathBuf {
    let guest = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("guest");
    assert!(guest.join("complete").exists(), "this test needs QEMU and a kernel: run .ci/guest");
    guest
}

/// Packs BusyBox and the named `programs` with their libraries. The guest loads the kernel's
/// `modules` in order, and then runs `script`.
pub fn initial_file_system(
    name: &str,
    programs: &[(&str, PathBuf)],
    modules: &str,
    script: &str,
) -> PathBuf {
    let guest = guest();
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&root);
    fs::create_dir_all(&root).unwrap();
    let loading = format!("for module in {modules}; do /busybox insmod $module.ko; done");
    fs::write(root.join("init"), format!("{PRELUDE}{loading}{script}/busybox poweroff -f\n"))
        .unwrap();
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).unwrap();
    let (at, guest) = (root.display(), guest.display());
    for (name, program) in programs {
        shell(&format!(
            "cd '{at}'
             strip --strip-debug -o {name} '{}'
             cp --dereference --parents $(ldd {name} | grep -o '/[^ ]*') .",
            program.display()
        ));
    }
    shell(&format!(
        "cd '{at}'
         cp '{guest}/bin/busybox' .
         for module in {modules}; do cp \"$(find '{guest}/lib/modules' -name $module.ko)\" .; done
         find . | ./busybox cpio -o -H newc > ../{name}.cpio"
    ));
    root.with_extension("cpio")
}

/// Returns what the guest printed.
pub fn boot(files: &Path, machine: &str, kernel_options: &str) -> String {
    let guest = guest();
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|it| guest.join(it));
    let output = Command::new("timeout")
        .args(["--signal=KILL", "300"])
        .arg(guest.join("usr/bin/qemu-system-x86_64"))
        .args("-L usr/share/qemu -L usr/share/seabios -kernel kernel".split(' '))
        .args("-accel tcg -cpu max -nodefaults -nic none -display none".split(' '))
        .args("-no-reboot -serial stdio".split(' '))
        .args(machine.split(' '))
        .args(["-append", &format!("console=ttyS0 quiet no_timer_check panic=-1 {kernel_options}")])
        .arg("-initrd")
        .arg(files)
        .env("QEMU_MODULE_DIR", libraries[0].join("qemu"))
        .env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap())
        .current_dir(guest)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "a guest ended with {}: {said}", output.status);
    said
}

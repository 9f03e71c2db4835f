//! Programs that run the rest of their arguments.

use crate::{ImageRoot, Process};

struct Wrapper {
    names: &'static str,
    /// The options that take the next word as their value.
    valued: &'static str,
    /// How many words stand between the options and the command.
    operands: usize,
}

const fn wrapper(names: &'static str, valued: &'static str, operands: usize) -> Wrapper {
    Wrapper { names, valued, operands }
}

const WRAPPERS: [Wrapper; 17] = [
    wrapper("env", "-u --unset -C --chdir", 0),
    wrapper("tini tini-static docker-init podman-init catatonit", "-p -e", 0),
    wrapper("dumb-init", "-r --rewrite", 0),
    // The entry point of NVIDIA's images prints notices, and its parts probe for a GPU.
    wrapper(
        "nvidia_entrypoint.sh nohup setsid time unbuffer with-contenv s6-envdir-run fixuid",
        "",
        0,
    ),
    wrapper("gosu su-exec s6-setuidgid", "", 1),
    wrapper("setpriv", "--reuid --regid --groups --inh-caps --bounding-set", 0),
    wrapper("sudo", "-u -g --user --group", 0),
    wrapper("nice", "-n --adjustment", 0),
    wrapper("ionice", "-c -n --class --classdata", 0),
    wrapper("stdbuf", "-i -o -e", 0),
    wrapper("timeout", "-s -k --signal --kill-after", 1),
    wrapper("taskset chrt", "", 1),
    wrapper(
        "numactl",
        "-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred",
        0,
    ),
    wrapper("xvfb-run", "-s -n -e -f -p -w --server-args --server-num", 0),
    wrapper("s6-notifyoncheck", "-3 -s -T -t -w -n -c", 0),
    wrapper(
        "mpirun mpiexec orterun",
        "-n -np --np -N -c -H -host --host -hosts -hostfile --hostfile -machinefile -f -x -ppn -npernode --map-by -map-by --bind-to -bind-to --rank-by -wdir --wdir --prefix",
        0,
    ),
    wrapper("horovodrun", "-np -H -p --hostfile", 0),
];

/// Leaves a wrapper's command in `process`, with what the wrapper does to it. False for any other
/// program, and for a wrapper with no command.
pub fn unwrap(root: &ImageRoot, name: &str, process: &mut Process) -> bool {
    let Some(wrapper) =
        WRAPPERS.iter().find(|wrapper| wrapper.names.split(' ').any(|known| known == name))
    else {
        return unwrap_su(name, process);
    };
    let (mut next, mut words) = (process.clone(), process.args[1..].iter().peekable());
    let assigns = |word: &str| matches!(name, "env" | "sudo") && word.contains('=');
    while let Some(option) = words.next_if(|word| word.starts_with('-') || assigns(word)) {
        let value =
            wrapper.valued.split(' ').any(|known| known == option).then(|| words.next()).flatten();
        let value = value.map_or("", String::as_str);
        let setting = if option == "-x" { value } else { option };
        match (name, option.as_str()) {
            (_, "--") => break,
            ("env", "-u" | "--unset") => next.env.remove(value),
            ("env", "-i" | "-") => next.env = cudagate_formats::Env::default(),
            ("env", "-C" | "--chdir") | (_, "-wdir" | "--wdir") => next.change_folder(value),
            (_, "-mca" | "--mca" | "-genv" | "-env") => _ = words.nth(1),
            _ => setting
                .split_once('=')
                .filter(|_| !setting.starts_with('-'))
                .into_iter()
                .for_each(|(name, value)| next.env.set(name, value)),
        }
    }
    let operand = words.by_ref().take(wrapper.operands).last();
    if let Some(uid) = operand
        .filter(|_| wrapper.names.starts_with("gosu"))
        .and_then(|user| crate::user_id(root, user))
    {
        next.uid = uid;
        next.env.remove("HOME");
    }
    next.args = words.cloned().collect();
    if next.args.is_empty() && name == "nvidia_entrypoint.sh" {
        next.args.push("bash".into());
    }
    let has_command = !next.args.is_empty();
    if has_command {
        *process = next;
    }
    has_command
}

/// `su USER -c LINE` and `runuser -u USER -- COMMAND`.
fn unwrap_su(name: &str, process: &mut Process) -> bool {
    let after = |mark| process.args.iter().position(|word| word == mark).map(|place| place + 1);
    process.args = match (name, after("-c"), after("--")) {
        ("su" | "runuser", Some(line), _) => {
            ["sh".into(), "-c".into()].into_iter().chain(process.args.get(line).cloned()).collect()
        }
        ("runuser", None, Some(command)) => process.args[command..].to_vec(),
        _ => return false,
    };
    true
}

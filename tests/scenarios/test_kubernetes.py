"""The chart on a real cluster. Each test goes on from where the last left it."""

import base64
import json
import time
import unittest

import cluster
from cluster import ELSEWHERE, create, get, metrics, node_object, other_probe, own_pod, pod, processes
from node import A100, H200, R535, R580, R595, REGISTRY, TOOLS, TOP, WORK, Image, attempt, blocks, fails, has, libraries, load_driver, main, sh, start_registry, until, write

INSTALL, LOOK, ENFORCE, UPGRADE, UNINSTALL = blocks("kubernetes.md")
NODE_FILES = "find /opt /etc/containerd /usr/local/bin /run/cudagate /var/{lib,log,cache}/cudagate -not -path '/opt/containerd*' 2>/dev/null | sort"
PLAIN, OWN, NEW, HOPPER = (f"{REGISTRY}/{name}:1" for name in ["plain", "own", "new", "hopper"])


def upgrade(flags):
    sh(f"helm upgrade cudagate packaging/helm/cudagate -n cudagate --reuse-values {flags}")
    settle()


def settle():
    """Waits until only the latest pods are left, and all are ready."""
    sh("kubectl rollout status -n cudagate daemonset,deployment --timeout 200s")
    until(lambda: all("deletionTimestamp" not in found["metadata"] for found in get("pods -n cudagate")["items"]))
    # The API server learns of a new endpoint a moment later.
    if get("deployment cudagate-controller -n cudagate")["spec"]["replicas"]:
        trial = json.dumps(pod("trial", PLAIN, **ELSEWHERE))
        until(lambda: sh("kubectl create --dry-run=server -f -", trial) and "cudagate_admission_seconds" in metrics("controller"))


def output(name):
    until(lambda: get(f"pod {name}")["status"]["phase"] in ("Succeeded", "Failed"), 90)
    return sh(f"kubectl logs {name}")


def run(name, image, **spec):
    create(pod(name, image, **spec))
    return output(name)


def says(name, *texts):
    return until(lambda: has(sh(f"kubectl describe pod {name}"), *texts))


def node_of(name):
    return until(lambda: get(f"pod {name}")["spec"]["nodeName"])


def is_gated(name):
    return bool(get(f"pod {name}")["spec"].get("schedulingGates"))


def condition():
    return [found for found in get("node node")["status"]["conditions"] if found["type"] == "CudaDriverProblem"][0]


def sign_bundle(config):
    write(WORK / "site/config.toml", config)
    sh(f"""export COSIGN_PASSWORD= PATH=$PATH:{TOOLS}/hpc/bin; [ -e cosign.key ] || cosign generate-key-pair; cudagate site pack site
        cosign sign --key cosign.key --use-signing-config=false --tlog-upload=false "$(cudagate site push site.tgz docker://{REGISTRY}/site:stable)" """)


class Chart(unittest.TestCase):
    def test_01_it_installs_before_the_driver_and_sees_that_arrive(self):
        cluster.up()
        Image("plain", "12.4").push()
        Image("own", "13.2", compat=R595).push()
        Image("new", "13.2").push()
        Image("hopper").for_hopper().push()
        sh("helm lint --strict packaging/helm/cudagate --set monitoring.rules=true,monitoring.podMonitor=true,monitoring.dashboard=true")
        fails("helm template packaging/helm/cudagate --set mode=enforcing", "mode")
        type(self).files_before = attempt(NODE_FILES)[1]
        controller = {"hostNetwork": True, "deadlineSeconds": 300, "tagMaxAgeSeconds": 2, "certificateLifetimeSeconds": 60}
        write(WORK / "site.yaml", {"agent": {"probeIntervalSeconds": 1}, "controller": controller})
        sh(INSTALL)
        settle()
        until(lambda: condition()["reason"] == "NoDriver")
        load_driver(R580)
        until(lambda: condition()["reason"] == "DriverWorks")

    def test_02_an_audit_changes_nothing_and_says_what_it_would(self):
        create(pod("audited", NEW))
        has(run("unrepaired", OWN), f"libcuda.so.1={R580}")
        has(output("audited"), f"libcuda.so.1={R580}", "/dev/nvidia0=allowed")
        says("audited", "CudaWouldRefuse", "CudaWouldFindNoNode")
        says("unrepaired", "CudaWouldRepair")
        self.assertNotIn("affinity", get("pod audited")["spec"])
        has(sh(LOOK), "CudaWouldRefuse", "CudaDriverProblem")

    def test_03_the_node_allows_repairs_and_refuses(self):
        module = base64.b64encode((TOP / "target/policies/wasm32-unknown-unknown/policy/gpu_code.wasm").read_bytes()).decode()
        rule = '[[policy]]\nname = "rules"\n[[policy.settings.rule]]\nname = "note"\nwarn = "Noted"\nwhen = { env.CUDAGATE_NOTE = "*", namespace = "default", node-label."kubernetes.io/os" = "linux" }'
        values = json.loads((WORK / "site.yaml").read_text())
        write(WORK / "site.yaml", {**values, "config": '[[policy]]\nname = "own"\npath = "policies/own.wasm"', "dropIns": {"team": rule}, "policies": {"own": module}})
        sh(ENFORCE)
        settle()
        locked = {"securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 1000, "capabilities": {"drop": ["ALL"]}}}
        create(pod("repaired", OWN, container=locked))
        create(pod("refused", NEW, nodeName="node"))
        create(pod("warned", PLAIN, container={"env": [{"name": "CUDAGATE_NOTE", "value": "1"}]}))
        create(pod("cpu", NEW, gpus=0))
        has(run("allowed", PLAIN), f"libcuda.so.1={R580}", "/dev/nvidia0=allowed")
        has(output("repaired"), f"libcuda.so.1={R595}")
        has(output("cpu"), "libcuda.so.1=missing", "/dev/nvidia0=absent")
        self.assertEqual(output("refused"), "")
        says("repaired", "CudaRepaired", f"image compat {R595}")
        says("refused", "CudaRefused", "driver-too-old", "Fix:")
        says("warned", "CudaWarning", "Noted")
        self.assertNotIn("cudagate", sh("kubectl describe pod cpu"))
        has(metrics("agent"), 'cudagate_starts_total{mode="enforce",result="reject"} 1', "cudagate_unchecked_containers_total 0")
        has(sh("/opt/cudagate/current/cudagate why default/refused"), "driver-too-old", "Fix:")

    def test_04_the_other_strategies_of_the_device_plugin_work(self):
        for strategy in ["variable", "mounts"]:
            write("/run/fake/strategy", strategy)
            has(run(strategy, OWN, runtimeClassName="vendor"), f"libcuda.so.1={R595}", "/dev/nvidia0=allowed")
        write("/run/fake/strategy", "cdi")

    def test_05_an_agent_may_change_only_its_own_node(self):
        create(node_object("old", other_probe("old", R535, H200)))
        create(node_object("ampere", other_probe("ampere", R580, A100)))
        name = own_pod("agent")["metadata"]["name"]
        token = sh(f"kubectl create token cudagate-agent -n cudagate --bound-object-kind Pod --bound-object-name {name}").strip()
        fails(f"kubectl --token {token} label node old a=b", "only its own node")
        fails(f"kubectl --token {token} label node node a=b", "cudagate/class")
        fails(f"kubectl --token {token} get secrets", "forbidden")

    def test_06_the_scheduler_binds_each_pod_to_a_node_that_can_run_it(self):
        create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "needs"}, "data": {"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"}})
        cases = {
            "hopper": (HOPPER, {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]}, "old"),
            "command": (HOPPER, {"command": ["report"], "envFrom": [{"configMapRef": {"name": "needs"}}]}, "ampere"),
            "variable": (PLAIN, {"env": [{"name": "NVIDIA_REQUIRE_CUDA", "value": "cuda>=13.0"}]}, "ampere"),
        }
        for copy in range(3):
            for name, (image, container, _) in cases.items():
                create(pod(f"{name}-{copy}", image, container=container, **ELSEWHERE))
        for name, (_, _, node) in cases.items():
            self.assertEqual({node_of(f"{name}-{copy}") for copy in range(3)}, {node}, name)
        says("hopper-2", "CudaNodesExcluded", "no-gpu-code")
        image, container, _ = cases["hopper"]
        known = json.loads(sh("kubectl create -o json -f -", json.dumps(pod("known", image, container=container, **ELSEWHERE))))["spec"]
        self.assertTrue("affinity" in known and "schedulingGates" not in known)
        system = json.loads(sh("kubectl create -o json -f -", json.dumps(pod("system", NEW, "kube-system", **ELSEWHERE))))["spec"]
        self.assertFalse({"affinity", "schedulingGates"} & set(system))
        has(metrics("controller"), "cudagate_indexes_total 3")
        # The script might run code that needs less than the image declares.
        volume = {"command": ["sh", "/job/run.sh"], "volumeMounts": [{"name": "job", "mountPath": "/job"}]}
        create(pod("script", NEW, container=volume, volumes=[{"name": "job", "emptyDir": {}}], **ELSEWHERE))
        node_of("script")

    def test_07_a_pod_that_no_node_can_run_waits_for_one_that_can(self):
        create(pod("waiting", NEW, **ELSEWHERE))
        says("waiting", "CudaNoNode", "no node can run this pod", "Fix:")
        create(node_object("older", other_probe("older", R535, A100)))
        time.sleep(2)
        self.assertTrue(is_gated("waiting"))
        create(node_object("newest", other_probe("newest", R595, H200)))
        self.assertEqual(node_of("waiting"), "newest")
        sh("kubectl delete node newest older")
        foreign = Image("foreign")
        foreign.cpu = "riscv64"
        create(pod("foreign", foreign.push(), **ELSEWHERE))
        says("foreign", "CudaNoNode", "for another CPU")
        sh("kubectl delete pod foreign")

    def test_08_a_tag_that_moves_is_noticed(self):
        moving = Image("moving", "14.0").push()
        create(pod("stuck", moving, **ELSEWHERE))
        says("stuck", "CudaNoNode")
        Image("moving", "13.0").push()
        self.assertEqual(node_of("stuck"), "ampere")

    def test_09_a_pull_secret_serves_only_its_namespace(self):
        sh("htpasswd -Bbc passwords ann secret")
        start_registry("127.0.0.1:5001", auth={"htpasswd": {"realm": "test", "path": f"{WORK}/passwords"}})
        private = Image("private", "13.0").push("127.0.0.1:5001", "--dest-creds ann:secret")
        sh("""kubectl create namespace other
            kubectl create secret docker-registry pull --docker-server 127.0.0.1:5001 --docker-username ann --docker-password secret""")
        until("kubectl get serviceaccount default -n other")
        for namespace in ["default", "other"]:
            create(pod("private", private, namespace, imagePullSecrets=[{"name": "pull"}], **ELSEWHERE))
            node_of(f"private -n {namespace}")
        says("private", "CudaNodesExcluded")
        self.assertNotIn("requirement-unmet", says("private -n other", "CudaNotJudged", "denied access"))
        sh("kubectl delete pod private -n other")

    def test_10_check_lists_what_another_driver_would_break(self):
        sh("kubectl delete pod waiting script --ignore-not-found")
        status, text = attempt(f"IMAGE={PLAIN}; set +e\n{UPGRADE}")
        has(text, "0 of", "would break on driver 595", "Saved 3", "1 image on 3 hosts")
        has(fails("cudagate-cluster check --driver 535.183.01", "default/Pod/variable-0", "requirement-unmet"), "would break")
        fails("cudagate-cluster check", "default/Pod/hopper-0", "no-gpu-code")

    def test_11_the_agent_and_containerd_are_killed(self):
        agent = processes("agent")[0]
        sh(f"kill -STOP {agent}")
        create(pod("unchecked", PLAIN, container={"command": ["sleep", "600"]}, nodeName="node"))
        until(lambda: get("pod unchecked")["status"]["phase"] == "Running")
        sh(f"kill -KILL {agent}")
        says("unchecked", "CudaUnchecked")
        until(lambda: has(metrics("agent"), "cudagate_unchecked_containers_total 1"))
        create(pod("midway", OWN))
        cluster.restart_containerd()
        until(lambda: sh("cat /var/log/pods/cudagate_cudagate-agent*/agent/1.log").count("connected to the runtime") > 1 or "cudagate_attached 1" in metrics("agent"))
        has(run("reconnected", OWN), f"libcuda.so.1={R595}")

    def test_12_a_sick_driver_shows_on_the_node(self):
        before = get("node node")["metadata"]["labels"]["cudagate/class"]
        write("/sys/module/nvidia/version", R535)
        has(until(lambda: condition()["status"] == "True" and condition()["message"]), "driver-mismatch", "Fix:")
        self.assertNotEqual(get("node node")["metadata"]["labels"]["cudagate/class"], before)
        load_driver(R580)
        until(lambda: condition()["status"] == "False" and get("node node")["metadata"]["labels"]["cudagate/class"] == before)

    def test_13_a_bundle_and_a_compat_image_reach_the_node_and_the_controller(self):
        compat = Image("compat")
        sh(f"rm -r {compat.root}/*; tar -C {libraries(R595)[0]} -czf {compat.root}/cuda-compat.tar.gz .")
        in_service = sh("readlink /opt/cudagate/current")
        sh(f"helm upgrade cudagate packaging/helm/cudagate -n cudagate --reuse-values --set compat.image={REGISTRY}/mistyped:1")
        until("grep -r mistyped /var/log/pods/cudagate_cudagate-agent*")
        has(run("meanwhile", OWN), f"libcuda.so.1={R595}")
        self.assertEqual(sh("readlink /opt/cudagate/current"), in_service)
        sign_bundle("")
        upgrade(f"""--set compat.image={compat.push()},bundle.image={REGISTRY}/site:stable,bundle.intervalSeconds=2 \\
            --set-file bundle.publicKey=cosign.pub --set controller.denyUnrunnable=true,controller.deadlineSeconds=12""")
        until(lambda: has(sh("cudagate-cluster hosts now; cat now/node.json"), R595))
        has(run("with-compat", NEW), f"libcuda.so.1={R595}")
        sign_bundle('[[policy]]\nname = "rules"\n[[policy.settings.rule]]\nname = "closed"\nrefuse = "Closed today"\nwhen.image = "*/own:*"')
        write("denied.json", pod("denied", OWN))
        until(lambda: fails("kubectl create --dry-run=server -f denied.json", "denied the request", "Closed today"))
        until(lambda: has(sh("/opt/cudagate/current/cudagate --config /opt/cudagate/current/config.toml config show"), "Closed today"))
        self.assertEqual(run("closed", OWN, nodeName="node"), "")

    def test_14_pods_schedule_when_the_registry_or_the_controller_is_down(self):
        create(pod("no-registry", "127.0.0.1:5002/gone:1", **ELSEWHERE))
        node_of("no-registry")
        says("no-registry", "CudaNotJudged")
        sh(f"kill -STOP {cluster.running['registry'].pid}")
        create(pod("orphan", f"{REGISTRY}/unseen:1", **ELSEWHERE))
        self.assertTrue(is_gated("orphan"))
        sh(f"kubectl scale -n cudagate deployment/cudagate-controller --replicas 0; kill -KILL {processes('controller')[0]}; kill -CONT {cluster.running['registry'].pid}")
        create(pod("no-controller", HOPPER, **ELSEWHERE))
        self.assertNotIn("affinity", get("pod no-controller")["spec"])
        node_of("no-controller")
        node_of("orphan")
        says("orphan", "gave no answer in time")
        secret = get("secret cudagate-certificate -n cudagate")
        made = [issued["made"]["secs_since_epoch"] for issued in json.loads(base64.b64decode(secret["data"]["certificates.json"]))]
        self.assertGreater(max(made), time.time() - 90, "the certificate has been renewed all along")

    def test_15_an_uninstall_leaves_the_node_as_it_was(self):
        sh("kubectl scale -n cudagate deployment/cudagate-deadline --replicas 0")
        until(lambda: attempt("pgrep -f '^/usr/bin/cudagate-cluster deadline'")[0])
        create(pod("left", NEW, schedulingGates=[{"name": "cudagate/image"}], **ELSEWHERE))
        create(pod("server", PLAIN, container={"command": ["sleep", "7777"]}, restartPolicy="Always"))
        until(lambda: get("pod server")["status"]["phase"] == "Running")
        sh(UNINSTALL)
        node_of("left")
        self.assertEqual(attempt(NODE_FILES)[1], self.files_before)
        self.assertNotIn("cuda", json.dumps([(node["metadata"].get("labels"), node["metadata"].get("annotations"), node["status"]["conditions"]) for node in get("nodes")["items"]]).lower())
        self.assertNotIn("cudagate", sh("kubectl get clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingadmissionpolicies -o name"))
        self.restarts("server", "sleep 7777")

    def restarts(self, name, command):
        sh(f"kill -KILL $(pgrep -xf '{command}')")
        until(lambda: (status := get(f"pod {name}")["status"]["containerStatuses"][0])["restartCount"] == 1 and "running" in status["state"])

    def test_16_a_node_without_nri_gets_the_wrapper(self):
        cluster.configure_containerd(has_nri=False)
        cluster.restart_containerd()
        before = sh("cat /etc/containerd/config.toml")
        sh(f"""helm install cudagate packaging/helm/cudagate -n cudagate --wait --set image.repository={REGISTRY}/cudagate \\
            --set mode=enforce,controller.enabled=false,agent.restartCommand='touch /run/t/restart'""")
        sh("rm /run/t/restart")
        cluster.restart_containerd()
        create(pod("wrapped-cpu", OWN, gpus=0))
        create(pod("wrapped-server", PLAIN, container={"command": ["sleep", "8888"]}, restartPolicy="Always"))
        has(run("wrapped", OWN), f"libcuda.so.1={R595}")
        has(output("wrapped-cpu"), "/dev/nvidia0=absent")
        says("wrapped", "CudaRepaired")
        sh(UNINSTALL)
        self.assertEqual(sh("cat /etc/containerd/config.toml"), before)
        self.restarts("wrapped-server", "sleep 8888")


main(cluster.explain)

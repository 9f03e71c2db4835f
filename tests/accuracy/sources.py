"""sources.py CUDAGATE DIR [IMAGE...]: each image must be judged alike from its root filesystem, a registry and its index."""

import subprocess
import sys
from pathlib import Path

from registry import serve
from score import HOSTS, cases, check

binary, corpus = sys.argv[1], Path(sys.argv[2])
compared = different = 0
with serve(corpus) as registry:
    index = registry.scratch / "index"
    for image in sys.argv[3:] or sorted({case["image"] for case in cases()}):
        name = registry.tag(image, [registry.layer(corpus / "rootfs" / image)])
        subprocess.run([binary, "index", name, "--output", index], check=True, stdout=subprocess.DEVNULL)
        for case in (case for case in cases() if case["image"] == image):
            for host in HOSTS:
                reports = [check(binary, corpus, case, *host, source) for source in (None, name, str(index))]
                compared += 1
                if reports.count(reports[0]) < len(reports):
                    different += 1
                    print(f"{image}: {case['command']} on {host}: {reports}")
        print(f"{image}: an index of {index.stat().st_size / 1e6:.2f} MB", flush=True)
        registry.empty()
print(f"{different} of {compared} starts differ in verdict, warnings or lowest driver.")
sys.exit(different > 0)

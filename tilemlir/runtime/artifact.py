"""What the compiler hands to the runtime: machine code, and what running it takes.

The CPU calling convention, in C:

    typedef void Task(void *context, int64_t begin, int64_t end, void *workspace);
    typedef struct Runtime {
        void (*parallel_for)(struct Runtime *, Task *, void *context, int64_t count, int64_t grain);
        void (*print)(const char *pieces, const void *record);
        int64_t threads;
        void *workspace;
    } Runtime;
    void entry(const uint64_t *words, Runtime *);

`words` holds the kernel's run-time arguments in order. An array is its address, its extents and its strides in
elements; an integer is an int64_t and a float a double. `entry` runs on the caller's thread, with `launch_bytes` at
`Runtime.workspace`. `parallel_for` returns when tasks have covered [0, count), which may be empty; each task gets
`worker_bytes` that no running task shares. Workspaces are aligned to 64 bytes.
"""

from dataclasses import dataclass

from tilemlir.plan import Plan


@dataclass(frozen=True)
class Artifact:
    code: bytes
    """An object file, or PTX."""
    entry: str
    """The symbol of the entry point."""
    launch_bytes: int
    worker_bytes: int
    plan: Plan
    """The plan that the code follows."""
    manifest: str = ""
    """For a GPU, a `gpu.manifest.Manifest` as JSON, which takes the place of the entry and the sizes."""

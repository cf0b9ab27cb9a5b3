"""Rewrites the LLVM IR of CUDA kernels, line by line, into IR for this CPU that calls the emulator's C functions."""

import re

from emulator.instructions import implementation, intrinsic_text

SHARED_START = 1024
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}
_CONSTRAINTS = {"b": "i1", "h": "i16", "r": "i32", "l": "i64", "f": "float", "d": "double"}
_READ, _WRITE, _ATOMIC = range(3)

_TYPE = r"<\d+ x \w+>|\w+"
# A name, or a constant expression.
_POINTER = r"ptr addrspace\((?P<space>\d)\) (?P<pointer>[%@]?[\w.]+(?=,| syncscope)|[a-z ]+\(.*\)(?=,| syncscope))"
_ACCESSES = (
    (_READ, re.compile(rf"= load (?P<atomic>atomic )?(?P<type>{_TYPE}), {_POINTER}")),
    (_WRITE, re.compile(rf"^ +store (?P<type>{_TYPE}) .*?, {_POINTER}")),
    (_ATOMIC, re.compile(rf"= (?:cmpxchg|atomicrmw \w+) {_POINTER}, (?P<type>{_TYPE})")),
)
_CALL = re.compile(
    r"(?P<start>.*?)(?:tail )?call (?:noundef |range\(.*?\) |nofpclass\(.*?\) )*(?P<type>\{.*?\}|\w+) "
    r'(?:asm (?:sideeffect )?"(?P<text>.*?)", "(?P<constraints>.*?)"|@llvm\.nvvm\.(?P<name>[\w.]+))'
    r"\((?P<arguments>.*)\)(?: #\d+)?$"
)


def for_host(text):
    """Each kernel `k` gets a function `k.start`, which takes the address of its parameters."""
    declared = dict(re.findall(r"^declare .*@llvm\.nvvm\.([\w.]+)\((.*)\)", text, re.MULTILINE))
    lines, helpers, functions = [], {}, set()
    for site, line in enumerate(text.splitlines(), 1):
        if line.startswith(("target ", "@shared_memory")) or (line.startswith("declare") and "@llvm.nvvm." in line):
            continue
        if kernel := re.match(r"define ptx_kernel void @(\w+)\((.*)\)", line):
            lines += [_start(*kernel.groups()), line.replace("ptx_kernel ", "")]
        elif call := _CALL.match(line):
            if call["name"]:
                ptx, inputs = intrinsic_text(call["name"]), _first_words(declared[call["name"]])
            else:
                ptx = call["text"].replace("\\0A", " ").replace("\\09", " ")
                inputs = tuple(_CONSTRAINTS[each] for each in call["constraints"].split(",") if each in _CONSTRAINTS)
            name = helpers.setdefault((ptx, call["type"], inputs), f"@helper.{len(helpers)}")
            arguments = ", ".join(filter(None, [f"i32 {site}", call["arguments"]]))
            lines.append(f"{call['start']}call {call['type']} {name}({arguments})")
        else:
            lines.append(checked_line(line, site))
    lines += [_helper(name, *key, functions) for key, name in helpers.items()]
    lines += [f"declare void @emu_{name}(i32, ptr, ptr, i32, i32)" for name in sorted(functions)]
    lines.append("declare ptr @emu_access(i32, ptr, i32, i32, i32, i32)")
    host = re.sub(r' addrspace\(\d\)| syncscope\("\w+"\)', "", "\n".join(lines))
    return host.replace("@shared_memory", f"inttoptr (i64 {SHARED_START} to ptr)")


def _first_words(parameters):
    return tuple(each.split()[0] for each in re.sub(r"\(.*?\)", "", parameters).split(",") if each)


def _start(name, parameters):
    types = _first_words(parameters)
    loads = "".join(
        f"  %at{number} = getelementptr i64, ptr %words, i64 {number}\n  %w{number} = load {type}, ptr %at{number}\n"
        for number, type in enumerate(types)
    )
    arguments = ", ".join(f"{type} %w{number}" for number, type in enumerate(types))
    return f"define void @{name}.start(ptr %words) {{\n{loads}  call void @{name}({arguments})\n  ret void\n}}"


def size_of(type):
    count, element = re.fullmatch(r"<?(?:(\d+) x )?(\w+)>?", type).groups()
    return int(count or 1) * (_BYTES.get(element) or int(element[1:]) // 8)


def checked_line(line, site):
    """A line, with its access made through the address that the emulator gives after checking it."""
    for kind, pattern in _ACCESSES:
        if access := pattern.search(line):
            kind = _ATOMIC if access.groupdict().get("atomic") else kind
            size = size_of(access["type"])
            alignment = min(size & -size, int(re.search(r", align (\d+)", line)[1]))
            facts = ", ".join(f"i32 {each}" for each in (access["space"], size, alignment, kind))
            check = f"  %checked{site} = call ptr @emu_access(i32 {site}, ptr {access['pointer']}, {facts})"
            return f"{check}\n{line[: access.start('pointer')]}%checked{site}{line[access.end('pointer') :]}"
    if re.search(r"^ +(store|%\S+ = (load|cmpxchg|atomicrmw)) |@llvm\.(mem|masked|nvvm)", line):
        raise NotImplementedError(f"the emulator cannot check this: {line.strip()}")
    return line


def _helper(name, ptx, result, inputs, functions):
    """A function that runs PTX statements on an array of registers: the results, the inputs, and then the numbers."""
    outputs = [] if result == "void" else re.findall(r"\w+", result)
    values = ["i64 0"] * len(outputs) + [f"{type} %in{number}" for number, type in enumerate(inputs)]
    tables, body = [], []
    for step, statement in enumerate(filter(str.strip, ptx.split(";"))):
        guard, opcode, operands = re.fullmatch(r"\s*(?:@\$(\d+) )?(\S+)(.*)", statement).groups()
        function, x, y = implementation(opcode)
        functions.add(function)
        places = []
        for operand in re.findall(r"[^\s,{}\[\]]+", operands):
            places.append(int(operand[1:]) if operand.startswith("$") else len(values))
            values += [] if operand.startswith("$") else [f"i64 {int(operand, 0)}"]
        listed = ", ".join(f"i32 {each}" for each in places)
        tables.append(f"{name}.{step} = private constant [{len(places)} x i32] [{listed}]")
        call = f"call void @emu_{function}(i32 %site, ptr %r, ptr {name}.{step}, i32 {x}, i32 {y})"
        if guard is not None:
            branch = f"br {values[int(guard)]}, label %run{step}, label %past{step}"
            call = f"{branch}\nrun{step}:\n{call}\nbr label %past{step}\npast{step}:"
        body.append(call)
    start = [f"%r = alloca [{len(values)} x i64]"]
    for number, value in enumerate(values):
        # A result that no statement writes is garbage, as it is on a GPU.
        fill = "i64 -1" if number < len(outputs) else "i64 0"
        start += [f"%r{number} = getelementptr i64, ptr %r, i64 {number}", f"store {fill}, ptr %r{number}"]
        start += [f"store {value}, ptr %r{number}"] if number >= len(outputs) else []
    end, returned = [f"%out{number} = load {type}, ptr %r{number}" for number, type in enumerate(outputs)], ""
    if len(outputs) > 1:
        returned = "poison"
        for number, type in enumerate(outputs):
            end.append(f"%all{number} = insertvalue {result} {returned}, {type} %out{number}, {number}")
            returned = f"%all{number}"
    elif outputs:
        returned = "%out0"
    parameters = ", ".join(["i32 %site", *values[len(outputs) : len(outputs) + len(inputs)]])
    header = f"define internal {result} {name}({parameters}) {{"
    return "\n".join([*tables, header, *start, *body, *end, f"ret {result} {returned}", "}"])

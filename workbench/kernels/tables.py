"""The C tables through which the generic launcher knows the operators and their compiled images."""

from collections.abc import Mapping, Sequence

from workbench.ops.spec import FusedOp, Image, Registration, Slot


def operator_tables(registered: Mapping[FusedOp, Sequence[Registration]], files: Mapping[Image, str]) -> str:
    """`files` names the cubin of each image, by a name that is also a C identifier."""
    lines = ['#include "launcher.h"']
    for image, name in files.items():
        embed = rf".pushsection .rodata; .balign 64; {name}: .incbin \"{name}\"; .byte 0; .popsection"
        entries = _array("const char *const", [*(f'"{entry}"' for entry in image.entries), "NULL"])
        settings = _array("const int", [*(str(value) for _, value in image.settings), "0"])
        lines += [
            f'__asm__("{embed}");',
            f'extern const unsigned char {name}[] __attribute__((visibility("hidden")));',
            f"static Image {name}_image = "
            f"{{{image.architecture}, {int(image.dtype)}, {settings}, {entries}, {name}}};",
        ]
    rows, lists = [], dict[tuple[Image, ...], str]()
    for op, registrations in registered.items():
        lines.append(f"extern const Behaviour {op.name}_behaviour;")
        for entry in registrations:
            if entry.images not in lists:
                lists[entry.images] = f"images_{len(lists)}"
                pointers = "".join(f"&{files[image]}_image, " for image in entry.images)
                lines.append(f"static Image *const {lists[entry.images]}[] = {{{pointers}NULL}};")
            lines += [entry.generated] if entry.generated else []
            data = f"&{entry.name}_data" if entry.generated else "NULL"
            slots = ", ".join(_slots(slots, entry) for slots in (entry.inputs, entry.outputs))
            names = f'"{entry.name}", "{op.name}", &{op.name}_behaviour'
            rows.append(f"{{{names}, {slots}, {lists[entry.images]}, {data}}},")
    lines += ["Operator OPERATORS[] = {", *rows, "};", f"const int OPERATOR_COUNT = {len(rows)};", ""]
    return "\n".join(lines)


def _slots(slots: Sequence[Slot], entry: Registration) -> str:
    named = {"element": entry.dtype, "stored": 0, "any": 0}
    types = [named[slot.type] if isinstance(slot.type, str) else slot.type for slot in slots]
    rows = [f"{{{int(dtype)}, {int(slot.optional)}}}" for dtype, slot in zip(types, slots, strict=True)]
    return f"{len(slots)}, {_array('const Slot', rows)}"


def _array(element_type: str, elements: Sequence[str]) -> str:
    return f"({element_type}[]){{{', '.join(elements)}}}"

package bpf

// The fences' objects. -mcpu=v1 keeps to instructions that Linux 5.15 runs on
// both architectures. Both are little-endian, so one object serves them.

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Gate gate.c -- -mcpu=v1 -nostdinc -Wall -Werror
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Bell bell.c -- -mcpu=v1 -nostdinc -Wall -Werror
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Kill kill.c -- -mcpu=v1 -nostdinc -Wall -Werror
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Kill618 kill.c -- -mcpu=v1 -nostdinc -Wall -Werror -DTASK_WORK=618
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Kill700 kill.c -- -mcpu=v1 -nostdinc -Wall -Werror -DTASK_WORK=700
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Address address.c -- -mcpu=v1 -nostdinc -Wall -Werror
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types Link link.c -- -mcpu=v1 -nostdinc -Wall -Werror

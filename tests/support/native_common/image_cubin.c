#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "image.h"

enum { ENTRY_POINT = 0x10, SIZED_VALUE = 4, MAX_THREADS = 0x05, PARAMETER = 0x17, LARGE_PARAMETER = 0x45 };

typedef struct {
    const unsigned char *data;
    const Elf64_Shdr *sections;
    unsigned count;
    const char *names;
} Elf;

/* Sections that describe memory on the device have a size and no content. */
static bool has_content(const Elf64_Shdr *section) {
    return section->sh_type == SHT_PROGBITS || !(section->sh_flags & SHF_ALLOC);
}

static const Elf64_Shdr *find_section(const Elf *elf, const char *prefix, const char *name) {
    for (unsigned i = 0; i < elf->count; i++) {
        const char *full = elf->names + elf->sections[i].sh_name;
        if (!strncmp(full, prefix, strlen(prefix)) && !strcmp(full + strlen(prefix), name)) return &elf->sections[i];
    }
    return NULL;
}

static void read_kernel(const Elf *elf, ImageKernel *kernel, int built_for) {
    const Elf64_Shdr *shared = find_section(elf, ".nv.shared.", kernel->name);
    unsigned reserved = built_for >= 90 ? RESERVED_SHARED : 0;
    if (shared && shared->sh_size >= reserved) kernel->static_shared = shared->sh_size - reserved;

    const Elf64_Shdr *info = find_section(elf, ".nv.info.", kernel->name);
    for (size_t at = 0; info && at + 4 <= info->sh_size;) {
        const unsigned char *record = elf->data + info->sh_offset + at;
        const uint32_t *words = (const uint32_t *)(record + 4);
        at += 4 + (record[0] == SIZED_VALUE ? record[2] | record[3] << 8 : 0);
        if (record[0] != SIZED_VALUE || at > info->sh_size) continue;
        if (record[1] == MAX_THREADS) kernel->max_threads = words[0] * words[1] * words[2];
        if (record[1] != PARAMETER && record[1] != LARGE_PARAMETER) continue;
        unsigned index = words[1] & 0xffff, offset = words[1] >> 16;
        unsigned size = record[1] == PARAMETER ? words[2] >> 18 : words[2] & 0xffff;
        if (index >= MAX_PARAMETERS) continue;
        kernel->parameters[index].offset = offset;
        kernel->parameters[index].size = size;
        if (index >= kernel->parameter_count) kernel->parameter_count = index + 1;
        if (offset + size > kernel->size) kernel->size = offset + size;
    }
}

static void read_symbols(Image *image, const Elf *elf, const Elf64_Shdr *table, int built_for) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)(elf->data + table->sh_offset);
    const char *names = (const char *)elf->data + elf->sections[table->sh_link].sh_offset;
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (!symbol->st_shndx || symbol->st_shndx >= elf->count) continue;
        const Elf64_Shdr *home = &elf->sections[symbol->st_shndx];
        const char *name = names + symbol->st_name, *place = elf->names + home->sh_name;
        bool initialised = !strcmp(place, ".nv.global.init") || !strcmp(place, ".nv.constant3");
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_other & ENTRY_POINT) {
            read_kernel(elf, image_add_kernel(image, name, strlen(name)), built_for);
        } else if (symbol->st_size && (initialised || !strcmp(place, ".nv.global"))) {
            ImageGlobal *global = image_add_global(image, name, strlen(name), symbol->st_size);
            if (initialised) memcpy(global->initial, elf->data + home->sh_offset + symbol->st_value, global->size);
        }
    }
}

ImageVerdict image_read_cubin(Image *image, const unsigned char *data, size_t limit, int target) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)data;
    if (limit < sizeof *header || header->e_machine != EM_CUDA || header->e_shstrndx >= header->e_shnum)
        return IMAGE_DAMAGED;
    size_t sections_end = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
    size_t segments_end = header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr);
    image->size = sections_end > segments_end ? sections_end : segments_end;
    if (image->size > limit) return IMAGE_DAMAGED;

    int built_for = (header->e_ident[EI_ABIVERSION] >= 8 ? header->e_flags >> 8 : header->e_flags) & 0xff;
    if (built_for / 10 != target / 10 || built_for > target) return IMAGE_WRONG_TARGET;

    Elf elf = {data, (const Elf64_Shdr *)(data + header->e_shoff), header->e_shnum, NULL};
    for (unsigned i = 0; i < elf.count; i++) {
        const Elf64_Shdr *section = &elf.sections[i];
        if (section->sh_type < SHT_LOPROC && has_content(section) && section->sh_offset + section->sh_size > limit)
            return IMAGE_DAMAGED;
    }
    elf.names = (const char *)data + elf.sections[header->e_shstrndx].sh_offset;
    const Elf64_Shdr *table = find_section(&elf, ".symtab", "");
    if (!table) return IMAGE_DAMAGED;
    read_symbols(image, &elf, table, built_for);
    return IMAGE_OK;
}

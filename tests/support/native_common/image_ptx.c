/* Finds declarations and unknown instructions. It is no assembler: operands are not checked. */
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"

static const char OPCODES[] =
    " abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call"
    " clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence"
    " fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max"
    " mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu"
    " prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore"
    " stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff"
    " vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2"
    " vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor ";

typedef struct {
    Image *image;
    const char *text, *at;
    char word[2048]; /* the current token: a name, number, directive, string or one other character */
} Reader;

typedef struct {
    char name[2048];
    size_t item_size, size, alignment;
} Variable;

static bool is_name(char c) { return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%'; }
static bool is(const Reader *r, const char *word) { return !strcmp(r->word, word); }
static bool ended(const Reader *r) { return !r->word[0]; }

static void next(Reader *r) {
    for (;;) {
        r->at += strspn(r->at, " \t\r\n");
        if (!strncmp(r->at, "//", 2)) r->at += strcspn(r->at, "\n");
        else if (!strncmp(r->at, "/*", 2) && strstr(r->at, "*/")) r->at = strstr(r->at, "*/") + 2;
        else break;
    }
    const char *start = r->at;
    if (*r->at) r->at++;
    if (*start == '"' && strchr(r->at, '"')) r->at = strchr(r->at, '"') + 1;
    else if (is_name(*start) || *start == '.' || *start == '-')
        while (is_name(*r->at)) r->at++;
    snprintf(r->word, sizeof r->word, "%.*s", (int)(r->at - start), start);
}

static void skip_line(Reader *r) {
    r->at += strcspn(r->at, "\n");
    next(r);
}

static void skip_past(Reader *r, const char *word) {
    while (!ended(r) && !is(r, word)) next(r);
    next(r);
}

static ImageVerdict refuse(Reader *r, ImageVerdict verdict, const char *why) {
    int line = 1;
    for (const char *c = r->text; c < r->at; c++) line += *c == '\n';
    snprintf(r->image->log, sizeof r->image->log, "ptxas application ptx input, line %d; fatal   : %s '%.60s'", line,
             why, r->word);
    return verdict;
}

static size_t round_up(size_t size, size_t alignment) { return (size + alignment - 1) / alignment * alignment; }

/* Reads what follows a state space, such as `.align 8 .b8 name[16]`. */
static Variable read_variable(Reader *r) {
    Variable variable = {.item_size = 1};
    size_t count = 1;
    bool pointee = false;
    for (next(r); r->word[0] == '.'; next(r)) {
        if (is(r, ".ptr")) pointee = true;
        else if (is(r, ".attribute"))
            while (!ended(r) && !is(r, ")")) next(r);
        else if (is(r, ".align")) {
            next(r);
            if (!pointee) variable.alignment = atoi(r->word);
        } else if (r->word[1] == 'v' && isdigit(r->word[2])) count = atoi(r->word + 2);
        else if (r->word[1] && atoi(r->word + 2) >= 8) variable.item_size = atoi(r->word + 2) / 8;
    }
    strcpy(variable.name, r->word);
    for (next(r); is(r, "["); skip_past(r, "]")) {
        next(r);
        count *= strtoull(r->word, NULL, 0);
    }
    variable.size = count * variable.item_size;
    if (!variable.alignment) variable.alignment = variable.item_size;
    return variable;
}

static void read_global(Reader *r) {
    Variable variable = read_variable(r);
    ImageGlobal *global = image_add_global(r->image, variable.name, strlen(variable.name), variable.size);
    for (size_t at = 0; !ended(r) && !is(r, ";"); next(r)) {
        if (!isdigit(r->word[0]) && r->word[0] != '-') continue;
        bool float_bits = r->word[0] == '0' && r->word[1] && strchr("fFdD", r->word[1]);
        uint64_t value = float_bits ? strtoull(r->word + 2, NULL, 16) : strtoull(r->word, NULL, 0);
        if (at + variable.item_size <= variable.size && variable.item_size <= sizeof value)
            memcpy(global->initial + at, &value, variable.item_size);
        at += variable.item_size;
    }
    next(r);
}

static ImageVerdict read_body(Reader *r, ImageKernel *kernel) {
    int depth = 0;
    do {
        if (ended(r)) return refuse(r, IMAGE_BAD_PTX, "Parsing error near");
        if (is(r, "{") || is(r, "}") || is(r, ";")) {
            depth += is(r, "{") - is(r, "}");
            next(r);
        } else if (is(r, ".loc")) {
            skip_line(r);
        } else if (is(r, "@")) {
            next(r);
            if (is(r, "!")) next(r);
            next(r);
        } else if (r->at[strspn(r->at, " \t")] == ':') {
            skip_past(r, ":");
        } else {
            char padded[64];
            snprintf(padded, sizeof padded, " %.60s ", r->word);
            if (is(r, ".shared") && kernel) kernel->static_shared += read_variable(r).size;
            else if (r->word[0] != '.' && !strstr(OPCODES, padded))
                return refuse(r, IMAGE_BAD_PTX, "Not a name of any known instruction:");
            skip_past(r, ";");
        }
    } while (depth);
    return IMAGE_OK;
}

static ImageVerdict read_function(Reader *r) {
    ImageKernel *kernel = NULL;
    if (is(r, ".entry")) {
        next(r);
        kernel = image_add_kernel(r->image, r->word, strlen(r->word));
    }
    while (!ended(r) && !is(r, "{") && !is(r, ";")) {
        if (kernel && is(r, ".param") && kernel->parameter_count < MAX_PARAMETERS) {
            Variable parameter = read_variable(r);
            unsigned offset = round_up(kernel->size, parameter.alignment);
            kernel->parameters[kernel->parameter_count].offset = offset;
            kernel->parameters[kernel->parameter_count++].size = parameter.size;
            kernel->size = offset + parameter.size;
        } else if (kernel && is(r, ".maxntid")) {
            kernel->max_threads = 1;
            do {
                next(r);
                kernel->max_threads *= atoi(r->word);
                next(r);
            } while (is(r, ","));
        } else if (is(r, ".pragma")) {
            skip_past(r, ";");
        } else {
            next(r);
        }
    }
    return read_body(r, kernel);
}

static ImageVerdict read_header(Reader *r, int target, int isa) {
    int major, minor, wanted;
    if (!is(r, ".version") || sscanf(r->at, "%d.%d", &major, &minor) != 2)
        return refuse(r, IMAGE_BAD_PTX, "Missing .version directive at start of file, near");
    if (major * 10 + minor > isa) {
        char why[80];
        snprintf(why, sizeof why, "Unsupported .version %d.%d; current version is", major, minor);
        snprintf(r->word, sizeof r->word, "%d.%d", isa / 10, isa % 10);
        return refuse(r, IMAGE_NEWER_ISA, why);
    }
    skip_line(r);
    if (!is(r, ".target")) return refuse(r, IMAGE_BAD_PTX, "Missing .target directive near");
    next(r);
    if (sscanf(r->word, "sm_%d", &wanted) != 1 || wanted > target || (strchr(r->word, 'a') && wanted != target))
        return refuse(r, IMAGE_BAD_PTX, "SM version specified by .target is higher than default SM version:");
    skip_line(r);
    return IMAGE_OK;
}

ImageVerdict image_read_ptx(Image *image, const char *text, int target, int isa) {
    Reader reader = {image, text, text, ""}, *r = &reader;
    for (; *r->at; r->at++)
        if (*r->at & 0x80) return refuse(r, IMAGE_BAD_PTX, "Unexpected non-ASCII character near");
    if (!strstr(text, ".version") && !strstr(text, ".entry")) return IMAGE_DAMAGED;
    r->at = text;
    next(r);
    ImageVerdict verdict = read_header(r, target, isa);
    while (verdict == IMAGE_OK && !ended(r)) {
        if (is(r, ".entry") || is(r, ".func")) verdict = read_function(r);
        else if (is(r, ".global") || is(r, ".const")) read_global(r);
        else if (is(r, ".visible") || is(r, ".extern") || is(r, ".weak") || is(r, ".common")) next(r);
        else if (is(r, ".address_size") || is(r, ".file")) skip_line(r);
        else if (is(r, ".section")) skip_past(r, "}");
        else if (r->word[0] == '.') skip_past(r, ";");
        else verdict = refuse(r, IMAGE_BAD_PTX, "Parsing error near");
    }
    return verdict;
}

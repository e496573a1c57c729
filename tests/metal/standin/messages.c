/* objc_msgSend. It reads a message's arguments as Apple's headers type them, and checks each. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "objc.h"

enum { MAX_WORDS = 24 };
/* Fills the bits of a result that the calling convention leaves undefined. */
#define JUNK 0xdeadbeefdeadbeefu

/* What a selector means to one class. */
typedef struct binding {
    const objc_class *class;
    bool to_class;
    const apple_method *declared;
    const method *method;
    struct binding *next;
} binding;

typedef struct selector {
    char *name;
    binding *bindings;
    struct selector *next;
} selector;

static selector *selectors;

uint64_t constant(const char *name) {
    static struct {
        const char *name;
        uint64_t value;
    } known[64];
    size_t slot = (uintptr_t)name % 64;
    for (const apple_constant *c = apple_constants; known[slot].name != name; c++) {
        require(c->name, "Apple's headers have no %s", name);
        if (!strcmp(c->name, name))
            known[slot].name = name, known[slot].value = c->value;
    }
    return known[slot].value;
}

static bool is_kind_of(const char *class_name, const char *ancestor) {
    if (!strcmp(class_name, ancestor))
        return true;
    for (const apple_class *c = apple_classes; c->name; c++)
        if (!strcmp(c->name, class_name))
            return is_kind_of(c->parent, ancestor);
    return false;
}

/* metal-cpp does not say when a method came. These are from Apple's reference pages. */
static bool came_with_macos_15(const char *name) {
    return !strcmp(name, "setMathMode:") || !strcmp(name, "setMathFloatingPointFunctions:");
}

static const apple_method *find_declaration(const objc_class *class, const char *name) {
    if (macos_version() < 15 && came_with_macos_15(name))
        return NULL;
    for (const apple_method *m = apple_methods; m->owner; m++)
        if (!strcmp(m->selector, name) && is_kind_of(class->name, m->owner))
            return m;
    return NULL;
}

static const method *find_method(const method *methods, bool to_class, const char *name) {
    for (const method *m = methods; m && m->selector; m++)
        if ((*m->selector == '+') == to_class && !strcmp(m->selector + to_class, name))
            return m;
    return NULL;
}

static selector *checked_selector(const void *pointer) {
    for (selector *s = selectors; s; s = s->next)
        if (s == pointer)
            return s;
    fail("%p is no selector: it did not come from sel_registerName", pointer);
}

static const binding *bind(const object *receiver, selector *s);

GETTER(root_new, object, new_object(self->class))
GETTER(root_init, object, self)
GETTER(root_retain, object, (self->owned++, self))
GETTER(root_autorelease, object, autorelease(self))
GETTER(root_release, number, (release(self), 0))
GETTER(root_responds, number, bind(self, args[0].pointer)->declared != NULL)

static const method root_methods[] = {{"+alloc", root_new},
                                      {"+new", root_new},
                                      {"init", root_init},
                                      {"retain", root_retain},
                                      {"release", root_release},
                                      {"respondsToSelector:", root_responds},
                                      {"autorelease", root_autorelease},
                                      {0}};

static const binding *bind(const object *receiver, selector *s) {
    for (const binding *b = s->bindings; b; b = b->next)
        if (b->class == receiver->class && b->to_class == receiver->is_class)
            return b;
    const method *own = find_method(receiver->class->methods, receiver->is_class, s->name);
    binding *b = allocate(sizeof *b);
    *b = (binding){receiver->class, receiver->is_class, find_declaration(receiver->class, s->name),
                   own ? own : find_method(root_methods, receiver->is_class, s->name), s->bindings};
    return s->bindings = b;
}

static bool is_in_enum(const char *type, uint64_t value) {
    uint64_t bits = 0;
    for (const apple_constant *c = apple_constants; c->name; c++) {
        if (strcmp(c->type, type) != 0)
            continue;
        if (c->value == value)
            return true;
        bits |= c->is_mask ? c->value : 0;
    }
    return value && !(value & ~bits);
}

static word checked_argument(const char *name, const apple_type *type, word value) {
    switch (*type->code) {
    case '@':
        if (value.object) {
            check_alive(value.object, name);
            require(!*type->name || is_kind_of(value.object->class->name, type->name),
                    "%s takes a %s, and got a %s", name, type->name, value.object->class->name);
        }
        return value;
    case ':': return (word){.pointer = checked_selector(value.pointer)};
    case 'B':
        require((uint8_t)value.number <= 1, "%s takes a BOOL, and got %d", name,
                (uint8_t)value.number);
        return (word){(uint8_t)value.number};
    case 'C': return (word){(uint8_t)value.number};
    case 'q':
    case 'Q':
        require(!*type->name || is_in_enum(type->name, value.number), "%s got %lu, which is no %s",
                name, value.number, type->name);
        return value;
    case '^': return value;
    default: fail("%s has an argument of encoding %s, which is not simulated", name, type->code);
    }
}

/* On x86-64, fixed arguments lie where variable ones would. */
static void read_arguments(const apple_method *declared, va_list list, word *words) {
    typedef struct {
        word members[2];
    } pair;
    typedef struct {
        word members[3];
    } triple;
    for (const apple_type *type = declared->types + 1; type->code; type++) {
        if (!strcmp(type->code, "{QQ}")) {
            memcpy(words, va_arg(list, pair).members, sizeof(pair));
            words += 2;
        } else if (!strcasecmp(type->code, "{QQQ}")) {
            memcpy(words, va_arg(list, triple).members, sizeof(triple));
            words += 3;
        } else {
            *words++ = checked_argument(declared->selector, type, (word){va_arg(list, uint64_t)});
        }
    }
}

/* Comes back in the two registers where callers look for an integer and for a double. */
typedef struct registers {
    uint64_t integer;
    double real;
} registers;

static registers encode_result(const apple_type *type, word value) {
    switch (*type->code) {
    case 'v': return (registers){JUNK, NAN};
    case 'd': return (registers){JUNK, value.real};
    case 'B': return (registers){JUNK << 8 | value.number, NAN};
    case 'i': return (registers){JUNK << 32 | (uint32_t)value.number, NAN};
    default: return (registers){value.number, NAN};
    }
}

EXPORT registers objc_msgSend(object *receiver, void *name, ...);
registers objc_msgSend(object *receiver, void *name, ...) {
    if (!receiver)
        return (registers){0};
    pthread_mutex_lock(&runtime_lock);
    selector *s = checked_selector(name);
    check_alive(receiver, strcmp(s->name, "release") ? s->name : "over-release");
    const binding *b = bind(receiver, s);
    require(b->declared, "Apple's headers give %s no selector %s", b->class->name, s->name);
    require(b->method, "%c[%s %s] is not simulated", "-+"[b->to_class], b -> class -> name,
            s -> name);

    word words[MAX_WORDS];
    va_list list;
    va_start(list, name);
    read_arguments(b->declared, list, words);
    va_end(list);
    word result = b->method->run(receiver, words);
    pthread_mutex_unlock(&runtime_lock);
    return encode_result(b->declared->types, result);
}

EXPORT void *sel_registerName(const char *name);
void *sel_registerName(const char *name) {
    pthread_mutex_lock(&runtime_lock);
    selector *s = selectors;
    while (s && strcmp(s->name, name) != 0)
        s = s->next;
    if (!s) {
        s = allocate(sizeof *s);
        *s = (selector){strdup(name), NULL, selectors};
        selectors = s;
    }
    pthread_mutex_unlock(&runtime_lock);
    return s;
}

/* Most of Metal's types are protocols, which have no class to ask for. */
EXPORT object *objc_getClass(const char *name);
object *objc_getClass(const char *name) {
    static const objc_class *const classes[] = {&string_class,
                                                &process_info_class,
                                                &compile_options_class,
                                                &texture_descriptor_class,
                                                &pipeline_descriptor_class,
                                                &indirect_descriptor_class,
                                                NULL};
    for (int i = 0; classes[i]; i++) {
        if (!strcmp(classes[i]->name, name)) {
            pthread_mutex_lock(&runtime_lock);
            object *found = class_object(classes[i]);
            pthread_mutex_unlock(&runtime_lock);
            return found;
        }
    }
    fail("there is no class %s, or it is not simulated", name);
}

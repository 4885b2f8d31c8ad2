# Binds the messages of one schema file to the program's own structs: awk -v part=h|c -f bind.awk FILE
#
# Message NodeSize stands for struct node_size, and each field for the member of its name. Each
# message gets node_size_encode and node_size_decode, which schema.h describes. protobuf-c does the
# encoding itself; what is written here copies between its structs and ours.
#
# A comment may hold notes in brackets. One at the top of the file:
#   [include PATH]   a header that defines the structs
# after a message's opening brace:
#   [struct NAME]    its struct, if that has another name; the functions keep the message's
#   [borrowed]       its strings and lists are decoded into the arena, whatever their types
# and after a field:
#   [as MEMBER]      the member, such as entry.id or paths[0], if it has another name
#   [below LIMIT]    decoding fails unless the number is from 0 to LIMIT - 1
#   [most LIMIT]     a decoded number is brought into the range from 0 to LIMIT
#   [if CONDITION]   it is encoded only if this C expression about *value holds
#   [when CONDITION] likewise, and decoded only then: for a union, chosen by an earlier field
#   [required]       decoding fails without this string or message; NULL is encoded as ""
#   [pointer]        the member points to the struct; it is decoded into the arena
#   [count MEMBER]   the repeated member is a pointer and this count, not a VEC; likewise
# and on a line of its own in a message, perhaps with [when]:
#   [tail MEMBER]    bulk bytes, which decoding borrows from its input, where protobuf-c would copy.
#                    Such a message is two lengths of four bytes, its fields, and then the tail.

function snake(name,    out) {
    while (match(name, /[A-Z]/)) {
        out = out substr(name, 1, RSTART - 1) "_" tolower(substr(name, RSTART, 1))
        name = substr(name, RSTART + 1)
    }
    return substr(out name, 2)
}

function note(word) {
    if (!match($0, "\\[" word "( ([^][]|\\[[^][]*\\])*)?\\]"))
        return ""
    return RLENGTH == length(word) + 2 ? word : substr($0, RSTART + length(word) + 2, RLENGTH - length(word) - 3)
}

function get_number(type, ours, theirs,    code) {
    if (note("most"))
        return ours " = " theirs " > 0 ? MIN((uint64_t)" theirs ", (uint64_t)(" note("most") ")) : 0;"
    code = ours " = " theirs ";"
    if (type != "double" && type != "float")
        code = code " is_sound &= (int64_t)" ours " == (int64_t)" theirs ";"
    if (note("below"))
        code = code " is_sound &= (uint64_t)" theirs " < (uint64_t)(" note("below") ");"
    return code
}

function bind_repeated(type, field, member,    items, count, slot, in_arena) {
    items = note("count") ? member : member ".items"
    count = note("count") ? "value->" note("count") : member ".count"
    put = "message->" field " = arena_array(arena, " count ", sizeof *message->" field ");\n"
    put = put "for (size_t i = 0; i < " count "; i++, message->n_" field "++, is_set = true) "
    if (type ~ /^[A-Z]/)
        put = put snake(type) "_to_message(&" items "[i], message->" field "[i] = arena_array(arena, 1, sizeof(Pilotfs__" type ")), arena);"
    else if (type == "bytes")
        put = put "message->" field "[i] = SCHEMA_BYTES(" items "[i]);"
    else
        put = put "message->" field "[i] = " (type == "string" ? "(char *)" : "") items "[i];"
    in_arena = note("count") || is_borrowed
    slot = in_arena ? "&" items "[" count "++]" : "VEC_PUSH(&" member ")"
    # One more item stays zero, as in a VEC, so that a list of strings serves as an argv.
    get = in_arena ? count " = 0; " items " = arena_array(arena, message->n_" field " + 1, sizeof *" items ");\n" : ""
    get = get "for (size_t i = 0; i < message->n_" field "; i++) "
    if (type ~ /^[A-Z]/)
        get = get "is_sound &= " snake(type) "_from_message(message->" field "[i], (void *)" slot ", arena);"
    else if (type == "string" && in_arena)
        get = get "*(char **)" slot " = message->" field "[i];"
    else if (type == "string")
        get = get "if (_Generic(" member ", struct strings: true, default: false)) strings_add((void *)&" member ", message->" field "[i]);\n" \
              "else { __auto_type item = " slot "; SCHEMA_GET_STRING(*item, message->" field "[i]); }"
    else if (type == "bytes")
        get = get "{ __auto_type item = " slot "; SCHEMA_GET_BYTES(*item, message->" field "[i]); }"
    else
        get = get "{ __typeof__(((void)0, *" items ")) *item = (void *)" slot "; " get_number(type, "*item", "message->" field "[i]") " }"
}

function bind_message(type, field, member,    pointer) {
    pointer = note("pointer") ? member : "&" member
    put = "Pilotfs__" type " *inner = arena_array(arena, 1, sizeof *inner);\n"
    put = put "if (" (note("pointer") ? member " && (" : "(") snake(type) "_to_message(" pointer ", inner, arena)" (note("pointer") ? " || true)" : ")") ") { message->" field " = inner; is_set = true; }"
    get = "if (message->" field ") is_sound &= " snake(type) "_from_message(message->" field ", "
    get = get (note("pointer") ? "(void *)(" member " = arena_array(arena, 1, sizeof *" member "))" : pointer) ", arena);"
}

function bind_field(label, type, field,    member) {
    member = "value->" (note("as") ? note("as") : field)
    if (label == "repeated") {
        bind_repeated(type, field, member)
    } else if (type ~ /^[A-Z]/) {
        bind_message(type, field, member)
    } else if (type == "string") {
        put = "is_set |= (message->" field " = (char *)" member ") != NULL;"
        get = is_borrowed ? member " = message->" field ";" : "SCHEMA_GET_STRING(" member ", message->" field ");"
    } else if (type == "bytes") {
        put = "is_set |= message->has_" field " = (message->" field " = SCHEMA_BYTES(" member ")).len > 0;"
        get = "SCHEMA_GET_BYTES(" member ", message->" field ");"
    } else {
        # A message that is left out decodes as zero, so one that holds a default other than zero stays.
        put = "message->has_" field " = message->" field " != " member "; message->" field " = " member ";\n"
        put = put "is_set |= message->has_" field " || message->" field ";"
        get = get_number(type, member, "message->" field)
    }
    if (note("required")) {
        put = type == "string" ? "message->" field " = (char *)(" member " ?: \"\");" \
            : snake(type) "_to_message(&" member ", message->" field " = arena_array(arena, 1, sizeof(Pilotfs__" type ")), arena);"
        put = put " is_set = true;"
        get = get " is_sound &= message->" field " != NULL;"
    }
    if (note("when")) {
        put = "if (" note("when") ") { " put " }"
        get = "if (" note("when") ") { " get " }"
    }
    puts = puts (note("if") ? "if (" note("if") ") " : "") "{\n" put "\n}\n"
    gets = gets get "\n"
}

function define(head, body) {
    print head (part == "h" ? ";" : "\n{\n" body "}\n")
}

FNR == 1 {
    file = FILENAME
    gsub(/.*\/|\.proto$/, "", file)
    print part == "h" ? "#pragma once\n#include \"pilotfs/schema.h\"" : "#include <endian.h>\n#include <string.h>\n#include \"schema/" file ".h\""
    print "#include \"schema/" file ".pb-c.h\""
}

part == "c" && note("include") { print "#include \"" note("include") "\"" }

$1 == "import" { gsub(/\.proto";/, ".h\""); print "#include " $2 }

$1 == "message" {
    name = snake($2)
    ours = "struct " (note("struct") ? note("struct") : name)
    theirs = "Pilotfs__" $2
    is_borrowed = note("borrowed")
    puts = gets = tail_puts = tail_gets = ""
}

note("tail") {
    condition = note("when") ? "if (" note("when") ") " : ""
    tail_puts = tail_puts condition "tail = value->" note("tail") ";\n"
    tail_gets = tail_gets condition "value->" note("tail") " = tail;\n"
}

$1 == "optional" || $1 == "repeated" { bind_field($1, $2, $3) }

$1 == "}" {
    print ours ";"
    define("bool " name "_to_message(const " ours " *value, " theirs " *message, struct arena *arena)",
           "bool is_set = false;\npilotfs__" name "__init(message);\n" puts "return is_set;\n")
    define("bool " name "_from_message(const " theirs " *message, " ours " *value, struct arena *arena)",
           "bool is_sound = true;\n" gets "return is_sound;\n")
    pack = "schema_pack(&message.base, out);\n"
    cut = ""
    if (tail_puts) {
        pack = "struct bytes tail = { \"\", 0 };\n" tail_puts "uint32_t lens[2] = { 0, htole32(tail.len) };\n" \
               "size_t begun = out->len;\nbuf_add(out, lens, sizeof lens);\n" pack \
               "lens[0] = htole32(out->len - begun - sizeof lens);\nmemcpy(out->data + begun, lens, sizeof lens);\n" \
               "if (tail.len) buf_add(out, tail.data, tail.len);\n"
        cut = "uint32_t lens[2];\nif (in.len < sizeof lens) return false;\nmemcpy(lens, in.data, sizeof lens);\n" \
              "if ((uint64_t)le32toh(lens[0]) + le32toh(lens[1]) != in.len - sizeof lens) return false;\n" \
              "in = (struct bytes){ in.data + sizeof lens, le32toh(lens[0]) };\n" \
              "struct bytes tail = { in.data + in.len, le32toh(lens[1]) };\n"
    }
    define("void " name "_encode(const " ours " *value, struct buf *out)",
           "struct arena arena;\narena_init(&arena);\n" theirs " message;\n" name "_to_message(value, &message, &arena);\n" \
           pack "arena_free(&arena);\n")
    define("bool " name "_decode(struct bytes in, " ours " *value, struct arena *arena)",
           cut theirs " *message = schema_unpack(&pilotfs__" name "__descriptor, in, arena);\n" \
           "if (!message || !" name "_from_message(message, value, arena)) return false;\n" tail_gets "return true;\n")
}

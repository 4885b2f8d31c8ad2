/*
 * Asks Slurm what it shows any user, and turns the answers into records. Only sinfo must answer.
 * A centre may hide the rest, or keep its database from the login nodes, so limits are asked of
 * both sacctmgr and the controller: the first alone knows default QOSes, the second what is spent.
 */
#include "providers/drivers/slurm.h"

#include <stdlib.h>
#include <string.h>

/* The columns, by the names that scontrol has for them. The last ones may hold a bar. */
#define NODE_FORMAT "%P|%l|%s|%D|%c|%z|%m|%N|%f|%G"
#define NODE_FIELDS "Partition MaxTime JobSize Count CPUs SCT Memory Nodes Features Gres"
#define LIMIT_FORMAT                                                                    \
    "MaxWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,GrpJobs,GrpSubmit,GrpTRES,GrpTRESMins," \
    "GrpTRESRunMins"
#define LIMIT_FIELDS                                                                         \
    "MaxWallPJ MaxTRESPJ MaxTRESPN MaxTRESMinsPJ GrpJobs GrpSubmitJobs GrpTRES GrpTRESMins " \
    "GrpTRESRunMins"
#define ASSOCIATION_FORMAT \
    "Cluster,Account,User,Partition,DefaultQOS,QOS,MaxJobs,MaxSubmit," LIMIT_FORMAT
#define ASSOCIATION_FIELDS \
    "ClusterName Account UserName Partition DefaultQOS QOS MaxJobs MaxSubmitJobs " LIMIT_FIELDS
#define QOS_FORMAT                                                            \
    "Name,Flags,MinTRES,MaxTRESPU,MaxTRESPA,MaxJobsPU,MaxJobsPA,MaxSubmitPU," \
    "MaxSubmitPA," LIMIT_FORMAT
#define QOS_FIELDS                                                                 \
    "QOS Flags MinTRESPJ MaxTRESPU MaxTRESPA MaxJobsPU MaxJobsPA MaxSubmitJobsPU " \
    "MaxSubmitJobsPA " LIMIT_FIELDS

/*
 * sinfo's rows come first. Each later part starts with @NAME, and a command that failed leaves
 * !WORDS. The parts are asked side by side, so that all take no longer than the slowest.
 *
 * A large centre has tens of thousands of associations, so only the user's and those above them are
 * fetched. Holds= is added to a reservation: how many nodes of each partition it has.
 */
const char slurm_survey_command[] = SLURM_SAME_CLUSTER
    "unset \"${!SINFO_@}\" \"${!SCONTROL_@}\" \"${!SACCTMGR_@}\"\n"
    "sinfo -h -a -e --noconvert -o '" NODE_FORMAT "' || exit\n"
    "export SLURM_TIME_FORMAT=%s LC_ALL=C\n"
    "me=$(id -un) last=$((SECONDS + 10))\n"
    "ask() {\n"
    "    local said\n"
    "    ((SECONDS < last)) && said=$(timeout -k 1 $((last - SECONDS)) \"$@\" 2>/dev/null) &&\n"
    "        printf '%s\\n' \"$said\" || echo \"!$1\"\n"
    "}\n"
    "reservations() {\n"
    "    local line members=\n"
    "    ask scontrol -o show reservation | while read -r line; do\n"
    "        [[ $line =~ \\ Nodes=([^\\ \\(]+) ]] || continue\n"
    "        : \"${members:=$(ask sinfo -h -a -N -o '%N %R')}\"\n"
    "        { ask scontrol show hostnames \"${BASH_REMATCH[1]}\"; echo \"$members\"; } |\n"
    "            awk 'NF == 1 { held[$1] } NF == 2 && $1 in held { count[$2]++ } END {\n"
    "                printf \"Holds=\"; for (p in count) printf \"%s=%d,\", p, count[p] }'\n"
    "        echo \" $line\"\n"
    "    done\n"
    "}\n"
    "associations() {\n"
    "    local which=users=$me field=Account said names\n"
    "    for _ in 1 2 3 4 5 6 7 8; do\n"
    "        said=$(ask scontrol -o show assoc_mgr flags=assoc \"$which\" |\n"
    "            grep -F -e '!scontrol' -e ' UserName= ' -e \" UserName=$me(\")\n"
    "        echo \"$said\"\n"
    "        names=$(grep -o \" $field=[^ (][^ (]*\" <<<\"$said\" | cut -d= -f2 | sort -u)\n"
    "        [ -n \"$names\" ] || break\n"
    "        which=accounts=${names//$'\\n'/,} field=ParentAccount\n"
    "    done\n"
    "}\n"
    "exec 3< <(echo @settings; ask scontrol show config |\n"
    "        grep -E -e "
    "'^(!|ClusterName|AccountingStorage(Enforce|Type)|SelectType|SLURM_VERSION)' \\\n"
    "            -e '^(SchedulerParameters|(Def|Max)MemPer)'\n"
    "    ask scontrol -o show assoc_mgr flags=users \"users=$me\" | grep -o 'DefAccount=[^ ]*'\n"
    "    env | grep -E '^SBATCH_(PARTITION|ACCOUNT|QOS|CONSTRAINT|RESERVATION|GRES)='\n"
    "    echo @partitions; ask scontrol -a -o show partition\n"
    "    echo @reservations; reservations)\n"
    "exec 4< <(echo @stored-associations\n"
    "    ask sacctmgr -nP show assoc \"user=$me\" format=" ASSOCIATION_FORMAT "\n"
    "    echo @stored-qoses; ask sacctmgr -nP show qos format=" QOS_FORMAT "\n"
    "    echo @stored-user; ask sacctmgr -nP show user \"$me\" format=DefaultAccount)\n"
    "exec 5< <(echo @associations; associations; echo @qoses\n"
    "    ask scontrol -o show assoc_mgr flags=qos | sed 's/ Account Limits.*//')\n"
    "cat <&3; cat <&4; cat <&5";

const char *slurm_field(const struct pairs *record_or_null, const char *name)
{
    const char *value = record_or_null ? pairs_get(record_or_null, name) : NULL;
    return value ? value : "";
}

const struct pairs *slurm_find(const struct slurm_records *records, const char *field,
                               const char *value)
{
    VEC_FOREACH(record, records)
        if (value && strcasecmp(slurm_field(record, field), value) == 0)
            return record;
    return NULL;
}

bool slurm_list_has(const char *list_with_commas, const char *word)
{
    for (const char *at = list_with_commas; *at; at += *at == ',') {
        size_t len = strcspn(at, ",");
        if (len == strlen(word) && strncasecmp(at, word, len) == 0)
            return true;
        at += len;
    }
    return false;
}

bool slurm_enforces_limits(const struct slurm_survey *survey)
{
    const char *enforced = pairs_get(&survey->settings, "AccountingStorageEnforce");
    return !enforced || slurm_list_has(enforced, "limits");
}

/* ---- Records ---- */

static void set_field(struct pairs *record, const char *name, char *value)
{
    if (text_is_among(name, "QOS UserName ParentAccount"))
        value[strcspn(value, "(")] = '\0'; /* its number */
    if (*value && !text_is_among(value, "(null) N/A"))
        pairs_set(record, name, value);
}

static bool read_columns(char *line, const char *names, struct pairs *record)
{
    char *copy = xstrdup(names), *rest = copy;
    while (*rest && line) {
        const char *name = text_next_word(&rest);
        set_field(record, name, text_trim(*rest ? strsep(&line, "|") : line));
    }
    free(copy);
    return line;
}

/* What follows a comment's name is anyone's text. */
static void read_assignments(char *line, struct pairs *record)
{
    for (char *word, *sides[2]; *(word = text_next_word(&line)) && !text_starts(word, "Comment=");)
        if (text_split(word, '=', sides, COUNT_OF(sides)))
            set_field(record, sides[0], sides[1]);
}

static bool records_agree(const struct pairs *a, const struct pairs *b, const char *fields)
{
    char *copy = xstrdup(fields), *rest = copy;
    const char *name;
    while (*(name = text_next_word(&rest)) && !strcmp(slurm_field(a, name), slurm_field(b, name)))
        continue;
    bool agree = !*name;
    free(copy);
    return agree;
}

/* Takes the record over. If an earlier one has the same `identity` fields, that is updated. */
static void records_add(struct slurm_records *records, struct pairs *record, const char *identity)
{
    VEC_FOREACH(old, records) {
        if (!identity)
            break;
        if (!records_agree(old, record, identity))
            continue;
        VEC_FOREACH(field, record)
            pairs_set(old, field->name, field->value);
        pairs_free(record);
        return;
    }
    *VEC_PUSH(records) = *record;
}

static bool read_line(struct slurm_survey *survey, const char *part, char *line)
{
    static const char association[] = "ClusterName Account UserName Partition";
    const struct {
        const char *part, *columns, *identity;
        struct slurm_records *records;
    } tables[] = {
        { "nodes", NODE_FIELDS, NULL, &survey->nodes },
        { "partitions", NULL, NULL, &survey->partitions },
        { "reservations", NULL, NULL, &survey->reservations },
        { "stored-associations", ASSOCIATION_FIELDS, association, &survey->associations },
        { "associations", NULL, association, &survey->associations },
        { "stored-qoses", QOS_FIELDS, "QOS", &survey->qoses },
        { "qoses", NULL, "QOS", &survey->qoses },
    };
    char *sides[2];
    if (strcmp(part, "settings") == 0 && text_split(line, '=', sides, COUNT_OF(sides)))
        set_field(&survey->settings, sides[0], sides[1]);
    if (strcmp(part, "stored-user") == 0 && !pairs_get(&survey->settings, "DefAccount"))
        set_field(&survey->settings, "DefAccount", line);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        struct pairs record = { 0 };
        if (strcmp(part, tables[i].part) != 0)
            continue;
        if (!tables[i].columns) {
            read_assignments(line, &record);
        } else if (!read_columns(line, tables[i].columns, &record)) {
            pairs_free(&record);
            return false;
        }
        records_add(tables[i].records, &record, tables[i].identity);
    }
    return true;
}

/* Where Slurm enforces no limits of accounts, failing to read them hides nothing. */
static void note_unread(struct slurm_survey *survey, const char *part, const char *tool)
{
    bool matters = slurm_enforces_limits(survey) || text_is_among(part, "settings partitions");
    if (matters && !strstr(buf_text(&survey->unread), tool))
        buf_printf(&survey->unread, "%s`%s`", survey->unread.len ? " and " : "", tool);
}

/* Only sinfo's part must be proper. */
static bool survey_read(struct slurm_survey *survey, const char *answer)
{
    *survey = (struct slurm_survey){ 0 };
    char *text = xstrdup(answer), *rest = text;
    const char *part = "nodes";
    bool is_proper = true;
    for (char *line; (line = text_next_line(&rest));) {
        if (*line == '@')
            part = line + 1;
        else if (*line == '!')
            note_unread(survey, part, line + 1);
        else if (!text_starts(line, "CLUSTER: ") && !read_line(survey, part, line))
            is_proper &= strcmp(part, "nodes") != 0;
    }
    VEC_FOREACH(row, &survey->nodes)
        is_proper &= text_is_number(slurm_field(row, "Count"));
    free(text);
    return is_proper;
}

void slurm_survey_open(struct slurm_survey *survey, const struct queue_listing *listing)
{
    survey_read(survey, slurm_field(&listing->extras, "answer"));
}

static void records_free(struct slurm_records *records)
{
    VEC_FOREACH(record, records)
        pairs_free(record);
    free(records->items);
}

void slurm_survey_close(struct slurm_survey *survey)
{
    pairs_free(&survey->settings);
    records_free(&survey->nodes);
    records_free(&survey->partitions);
    records_free(&survey->reservations);
    records_free(&survey->associations);
    records_free(&survey->qoses);
    buf_free(&survey->unread);
}

/* The listing names the partitions and keeps the answer, since their facts depend on who asks. */
bool slurm_parse_survey(char *text, struct queue_listing *listing)
{
    struct slurm_survey survey;
    bool is_proper = survey_read(&survey, text);
    pairs_set(&listing->extras, "answer", text);
    VEC_FOREACH(row, &survey.nodes) {
        const char *marked = slurm_field(row, "Partition");
        char *name = xstrndup(marked, strcspn(marked, "*"));
        listing_add_queue(listing, name)->is_default |= strchr(marked, '*') != NULL;
        free(name);
    }
    slurm_survey_close(&survey);
    return is_proper;
}

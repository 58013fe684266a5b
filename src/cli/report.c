#include "cli/report.h"

#include "cli/input.h"
#include "cli/verb.h"

static int report(const struct arguments *arguments)
{
    struct job job;
    struct verdict verdict;
    if (input_open(arguments->operands[0], &job))
        return STATUS_BAD_INPUT;
    verdict_of(&job, &verdict);
    (argument(arguments, "json") ? report_json : report_text)(&job, &verdict, stdout);
    job_close(&job);
    return STATUS_DONE;
}

const struct verb report_verb = {
    .name = "report",
    .operands = "[TRACE]",
    .most = 1,
    .summary = "say what happened, why, and what to do",
    .details = INPUT_HELP,
    .flags =
        (const struct flag[]){
            {"json", 0, NULL, "write JSON, with every site and its whole stack", NULL},
            {0},
        },
    .run = report,
};

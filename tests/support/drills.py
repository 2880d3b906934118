"""`plantgate drill`, in this process."""

from plantgate.commissioning.drill.report import DrillReport
from plantgate.commissioning.drill.steps import drill_site, run_drill, watchdog_sharers
from plantgate.service.site_file import load_rehearsal, load_site


async def drill(site, loop=None, *, rehearse=None, show=lambda line: None):
    whole = load_rehearsal(site, rehearse, loop) if rehearse else load_site(site)
    loaded = drill_site(whole, loop)
    report = DrillReport(loaded, "ada", show, watchdog_sharers(whole.site, *loaded.site.loops))
    await run_drill(loaded, report)
    return report


def results(report):
    return [result for result, _ in report.steps.values()]

#!/bin/bash
# Runs in the systemd guest, as root.
set -euo pipefail
[ "$(cat /etc/hostname)" = guest ] || { echo "only for the test guest" >&2; exit 2; }
cd /scenario
# Under QEMU the log is a terminal, where a pager would wait for ever.
export SYSTEMD_PAGER=cat
# shellcheck source=xtask/src/e2e/systemd/helpers.sh
. ./helpers.sh
# shellcheck source=xtask/src/e2e/systemd/package.sh
. ./package.sh
# shellcheck source=xtask/src/e2e/systemd/ordinary-day.sh
. ./ordinary-day.sh
# shellcheck source=xtask/src/e2e/systemd/leaks.sh
. ./leaks.sh
# shellcheck source=xtask/src/e2e/systemd/service.sh
. ./service.sh
# shellcheck source=xtask/src/e2e/systemd/alerts.sh
. ./alerts.sh
# shellcheck source=xtask/src/e2e/systemd/founding.sh
. ./founding.sh

steps=(
    an_upgrade_from_the_first_release_keeps_its_files
    a_failed_start_is_plain_to_see
    a_reload_fails_if_the_file_is_bad
    a_notify_service_runs_under_reaper_run
    an_ordinary_day_gives_no_warning
    planted_leaks_name_program_unit_and_user
    an_upgrade_keeps_the_open_findings
    a_purge_removes_state_and_logs
)
[ "$(cat story)" != host-alerts ] || steps=(
    the_manual_leads_to_a_firing_alert
    the_founding_incidents_fire_and_lead_to_their_fixes
    after_the_fixes_every_alert_stays_silent
    thirty_leaking_logins_are_one_alert
    a_frozen_or_stopped_daemon_fails_the_doctor
)
set_up_guest
for step in "${steps[@]}"; do
    $step
    echo "passed: ${step//_/ } (at $SECONDS s)"
done
echo "the scenario has passed"

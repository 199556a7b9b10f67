"""Lists words that people use for one another: a group a line, with `_` inside a phrase."""

ACTIONS = """
    create add new make open file raise issue generate register provision insert set_up
    delete remove drop destroy erase wipe purge clear terminate discard trash prune flush clean
    get show fetch read view display retrieve describe check see inspect print load open
    list show enumerate browse all
    search find lookup look query locate grep
    update edit change modify set alter amend adjust rename patch mark reschedule
    start begin launch trigger run kick_off execute invoke call spin_up
    stop halt shut_down kill terminate end cancel abort pause
    restart reboot bounce cycle reload
    retry rerun re_run requeue again
    rollback roll_back revert undo restore recover
    deploy ship release rollout roll_out publish
    enable activate turn_on switch_on
    disable deactivate turn_off switch_off suspend
    block ban deny blacklist
    mute silence snooze suppress
    close resolve finish complete done
    approve accept sign_off
    acknowledge ack
    grant give assign share invite
    revoke invalidate expire
    send post notify tell announce message
    reply respond answer comment
    upload push put store save write
    download export pull
    copy duplicate clone fork
    move transfer rename
    merge combine join
    book reserve schedule
    buy order purchase
    renew refresh rotate
    scale resize
    compress zip gzip archive
"""

THINGS = """
    count number how_many
    sum add total
    status state health progress alive
    history recent past previous latest last
    issue ticket bug case task story
    pull_request pr merge_request mr
    repository repo git github gitlab
    pipeline ci build workflow job
    host server machine box node instance vm
    service daemon app application
    kubernetes k8s kube cluster
    container pod docker
    database db sql postgres mysql
    backup snapshot dump
    disk drive storage volume space
    memory ram
    cpu processor load
    directory folder dir
    document doc page article wiki confluence
    spreadsheet sheet excel
    image picture photo screenshot media
    graph chart panel dashboard
    url link address
    website site web browser
    certificate cert tls ssl https
    secret credential password token key
    mfa 2fa otp
    permission access role right privilege
    user person people member account employee colleague staff someone
    customer client
    group team
    alert alarm monitor
    incident outage downtime
    oncall on_call pager duty
    error exception crash failure
    log output
    metric statistic stats measurement
    config configuration setting
    environment env
    label tag
    email mail inbox gmail mailbox
    sms text_message
    meeting event appointment calendar agenda
    leave vacation holiday pto time_off
    cost spend price bill expense
    invoice bill
    payment charge transaction
    refund reimburse money_back
    stock inventory
    shipment parcel package delivery
    discount coupon voucher promo
    lag delay behind latency slow
    weather forecast temperature
    dns cname domain
    language translate english french german spanish chinese japanese
    currency exchange dollar euro forex
    food lunch meal dinner
    manager boss org reports_to
    diff changes difference compare
    commit revision
    code source
    hour minute duration time
    shell exec command terminal ssh bash
    dispute chargeback
    support helpdesk zendesk
    priority urgent severity
    crm salesforce hubspot
    lead prospect
    transcript caption
    traffic visit visitor analytics
    multiple several many batch bulk
    range period interval window
    prometheus prom promql
"""

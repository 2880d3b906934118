(* Who has one loop: the PLC, or the gateway. NOT RUN ON REAL HARDWARE: review and test it on your own system.
   Call it once a scan, before the loop's PlantgateSetpoint blocks. *)
FUNCTION_BLOCK PlantgateHandshake
VAR_INPUT
    Heartbeat : INT;                (* written by the gateway *)
    Permit : BOOL;                  (* the operator allows the gateway to take the loop *)
    Manual : BOOL;                  (* the operator has taken over *)
    SetpointsAgree : BOOL;          (* each remote setpoint is within about 1% of span of its working one *)
    WatchdogTime : TIME := T#5S;    (* handshake.watchdog_s in the site file *)
END_VAR
VAR_IN_OUT
    Request : BOOL;                 (* set by the gateway; cleared by it, or here *)
END_VAR
VAR_OUTPUT
    InControl : BOOL;
    ShedAlarm : BOOL;               (* from a shed to the next grant *)
END_VAR
VAR
    Started : BOOL;
    LastHeartbeat : INT;
    Changed : BOOL;
    SeenToChange : BOOL;
    Alive : BOOL;
    Watchdog : TON;
    Waiting : TON;
END_VAR

(* What a restart leaves in the tags is no sign of a gateway. *)
IF NOT Started THEN
    Started := TRUE;
    LastHeartbeat := Heartbeat;
    Request := FALSE;
END_IF;

Changed := Heartbeat <> LastHeartbeat;
LastHeartbeat := Heartbeat;
SeenToChange := SeenToChange OR Changed;
Watchdog(IN := NOT Changed, PT := WatchdogTime);
Alive := SeenToChange AND NOT Watchdog.Q;

IF NOT Request THEN
    InControl := FALSE;
ELSIF InControl THEN
    IF Manual OR NOT Permit OR NOT Alive THEN
        (* Clearing the request is what makes a grant happen only once for each. *)
        Request := FALSE;
        InControl := FALSE;
        ShedAlarm := TRUE;
    END_IF;
ELSIF Alive AND Permit AND SetpointsAgree AND NOT Manual THEN
    InControl := TRUE;
    ShedAlarm := FALSE;
ELSIF NOT Alive AND Waiting.Q THEN
    (* Left standing, a dead gateway's request would be granted to whoever next moves the heartbeat. *)
    Request := FALSE;
END_IF;

(* Last, so that clearing a request resets it even if the next arrives before the next scan. *)
Waiting(IN := Request, PT := WatchdogTime);

END_FUNCTION_BLOCK

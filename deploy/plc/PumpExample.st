(* One pump, which holds its speed when it has the loop back. NOT RUN ON REAL HARDWARE. *)
PROGRAM PumpExample
VAR
    (* The gateway writes these three, and nothing else. *)
    RemoteSP : REAL;
    Request : BOOL;
    Heartbeat : INT;

    (* It reads these. *)
    PlantHeartbeat : INT;
    WorkingSP : REAL;               (* to the drive *)
    InControl : BOOL;
    WindupLow : BOOL;
    WindupHigh : BOOL;

    (* The operator's station has these. *)
    Permit : BOOL;
    Manual : BOOL;
    ManualSP : REAL;
    LowLimit : REAL := 0.0;
    HighLimit : REAL := 60.0;
    ShedAlarm : BOOL;

    Handshake : PlantgateHandshake;
    Speed : PlantgateSetpoint;
END_VAR

IF PlantHeartbeat >= 32767 THEN
    PlantHeartbeat := 0;
ELSE
    PlantHeartbeat := PlantHeartbeat + 1;
END_IF;

Handshake(
    Heartbeat := Heartbeat, Permit := Permit, Manual := Manual, SetpointsAgree := ABS(RemoteSP - WorkingSP) <= 0.6,
    WatchdogTime := T#5S, Request := Request, InControl => InControl, ShedAlarm => ShedAlarm
);

Speed(
    RemoteSP := RemoteSP, LocalSP := SEL(Manual, WorkingSP, ManualSP), InControl := InControl, LowLimit := LowLimit,
    HighLimit := HighLimit, WorkingSP := WorkingSP, WindupLow => WindupLow, WindupHigh => WindupHigh
);

IF NOT Manual THEN
    ManualSP := WorkingSP;          (* after this scan's move, so that taking over gives no bump *)
END_IF;

END_PROGRAM

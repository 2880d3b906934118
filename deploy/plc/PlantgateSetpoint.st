(* One output of a loop. NOT RUN ON REAL HARDWARE: review and test it on your own system. *)
FUNCTION_BLOCK PlantgateSetpoint
VAR_INPUT
    RemoteSP : REAL;                (* written by the gateway *)
    LocalSP : REAL;                 (* the fallback: WorkingSP itself to hold, a PI's output, or a safe value *)
    InControl : BOOL;
    Take : BOOL := TRUE;            (* with several outputs: all are finite, and the commit tag has changed *)
    LowLimit : REAL;
    HighLimit : REAL;
END_VAR
VAR_IN_OUT
    WorkingSP : REAL;
END_VAR
VAR_OUTPUT
    WindupLow : BOOL;
    WindupHigh : BOOL;
END_VAR
VAR
    Wanted : REAL;
END_VAR

IF NOT InControl THEN
    Wanted := LocalSP;
ELSIF Take THEN
    Wanted := RemoteSP;
ELSE
    Wanted := WorkingSP;
END_IF;

(* Every comparison with NaN is false under IEEE 754, so a NaN setpoint holds, and a NaN limit stops moves towards it.
   If your PLC has its own validity test, use that too.
   A limit stops a move outwards, but never makes a move itself: tightening one gives no bump. *)
IF Wanted > -1.0E30 AND Wanted < 1.0E30 THEN
    IF Wanted >= LowLimit AND Wanted <= HighLimit THEN
        WorkingSP := Wanted;
    ELSIF Wanted > WorkingSP AND WorkingSP < HighLimit THEN
        WorkingSP := MIN(Wanted, HighLimit);
    ELSIF Wanted < WorkingSP AND WorkingSP > LowLimit THEN
        WorkingSP := MAX(Wanted, LowLimit);
    END_IF;
END_IF;

WindupLow := NOT (WorkingSP > LowLimit);
WindupHigh := NOT (WorkingSP < HighLimit);

END_FUNCTION_BLOCK
